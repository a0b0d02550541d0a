#include "tools/pedestal/dark_recording.hpp"

#include <algorithm>

#include "arrays/stored_array.hpp"
#include "codec/bslz4.hpp"
#include "compute/element.hpp"
#include "core/compressed_frame.hpp"
#include "core/fail.hpp"

namespace headrace::pedestal {
namespace {

// The sums are larger than the caches, so each pass over them should add several frames.
constexpr std::size_t kBurstBytes = 128 * kMiB;
constexpr std::size_t kBurstFrames = 64;

/// The pixels of a frame, cut where high gain begins and ends. `words` has an offset and a size in
/// bytes for each range in high gain.
std::vector<PixelRange> ranges_by_mode(const std::vector<std::uint64_t>& words, std::size_t pixels,
                                       std::size_t width) {
  std::vector<PixelRange> ranges;
  std::size_t done = 0;
  for (std::size_t i = 0; i + 1 < words.size(); i += 2) {
    ranges.push_back({done, words[i] / width, false});
    done = (words[i] + words[i + 1]) / width;
    ranges.push_back({words[i] / width, done, true});
  }
  ranges.push_back({done, pixels, false});
  return ranges;
}

std::vector<PixelRange> without_missing(const std::vector<PixelRange>& ranges,
                                        std::span<const ByteRange> missing, std::size_t width) {
  std::vector<PixelRange> kept;
  std::size_t lost_until = 0;
  for (const PixelRange& range : ranges) {
    const auto keep_until = [&](std::size_t end) {
      if (const std::size_t begin = std::max(range.begin, lost_until); begin < end)
        kept.push_back({begin, end, range.high_gain});
    };
    for (; !missing.empty() && missing[0].offset / width < range.end;
         missing = missing.subspan(1)) {
      keep_until(missing[0].offset / width);
      lost_until = divide_up<std::size_t>(missing[0].offset + missing[0].size, width);
    }
    keep_until(range.end);
  }
  return kept;
}

}  // namespace

DarkRecording::DarkRecording(const std::filesystem::path& path, std::optional<std::uint64_t> relay)
    : name_(path.string()),
      reader_({.path = path, .relay = relay}),
      stream_(reader_.contents().stream.info),
      compressed_(is_compressed(stream_)) {
  if (compressed_) describe_as_plain(stream_);
  if (stream_.varies || std::ranges::count(stream_.stages, "sparsify", &StageInfo::type) > 0)
    reject("{} has sparse frames, which lack their dark pixels; record without `sparsify`", name_);
  if (is_complex(stream_.dtype) || stream_.dtype == DType::boolean || stream_.shape.empty()) {
    reject("{} has frames of {} {}; name a recording of a detector's images", name_,
           shape_text(stream_.shape), name_of(stream_.dtype));
  }
}

std::vector<DarkFrame> DarkRecording::next(ThreadPool& threads) try {
  return reader_.next_size() ? read_burst(threads) : std::vector<DarkFrame>();
} catch (const Error& error) {
  throw InputError(error.what());
}

std::vector<DarkFrame> DarkRecording::read_burst(ThreadPool& threads) {
  const std::size_t bytes = stream_.frame_bytes();
  const std::size_t most = std::clamp<std::size_t>(kBurstBytes / bytes, 1, kBurstFrames);
  stored_.resize(most * (compressed_ ? bslz4::most_bytes(bytes) : bytes));
  const FrameBurst burst = reader_.read(stored_, {most});
  std::vector<DarkFrame> frames;
  try {
    const std::byte* at = stored_.data();
    for (const FrameInfo& frame : burst.frames) {
      const bool has_meta = lists_high_gain() && frames.size() < burst.meta.size();
      frames.push_back(
          {at, ranges_of(frame, has_meta ? burst.meta[frames.size()] : ""), frame.complete()});
      at += frame.size;
    }
    if (!compressed_) return frames;
    plain_.resize(most * bytes);
    threads.parallel_for(frames.size(), [&](std::size_t index, unsigned) {
      const std::span to = std::span(plain_).subspan(index * bytes, bytes);
      bslz4::decompress({frames[index].values, chunk_bytes_of(burst.frames[index])},
                        size_of(stream_.dtype), to);
      frames[index].values = to.data();
    });
  } catch (const Error& error) {
    fail("{} is damaged: {}; copy or record it again", name_, error.what());
  }
  return frames;
}

std::vector<PixelRange> DarkRecording::ranges_of(FrameInfo frame, const std::string& meta) {
  frame.size = stream_.frame_bytes();
  frame.fields.clear();
  high_gain_.restore(meta, frame);
  const std::size_t width = size_of(stream_.dtype);
  return without_missing(ranges_by_mode(frame.fields, frame.size / width, width), frame.missing,
                         width);
}

}  // namespace headrace::pedestal
