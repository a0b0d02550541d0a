#include "record/sigmf/sigmf_store.hpp"

#include <algorithm>
#include <utility>

#include "core/fail.hpp"
#include "core/log.hpp"
#include "record/metadata_reader.hpp"
#include "record/npy/sidecar.hpp"
#include "record/sigmf/file_names.hpp"
#include "record/sigmf/sample_frames.hpp"
#include "record/sigmf/sigmf_description.hpp"
#include "record/sigmf/tar.hpp"
#include "transport/wire/protocol.hpp"

namespace headrace::sigmf {
namespace {

/// Where the parts of a recording are.
struct Parts {
  InputFile file;
  ByteRange dataset;
  Description description;
  /// The lines of frames, if they are a member of the archive.
  std::optional<ByteRange> lines;
};

Description read_description(const InputFile& file, ByteRange bytes) {
  if (bytes.size > Description::kMostBytes)
    fail("its metadata may have {} at most", format_size(Description::kMostBytes));
  std::string text(bytes.size, '\0');
  file.read_at(bytes.offset, std::as_writable_bytes(std::span(text)));
  return Description::parse(text);
}

Parts parts_of_archive(const std::filesystem::path& path) {
  InputFile file(path);
  const std::vector<tar::Member> members = tar::list(file);
  const tar::Member* meta = nullptr;
  for (const tar::Member& member : members) {
    // macOS keeps a file's attributes under such a name.
    if (!member.name.ends_with(kMetaExtension) ||
        std::filesystem::path(member.name).filename().string().starts_with("._"))
      continue;
    if (meta != nullptr && meta->name != member.name)
      fail("it has several recordings; unpack it with tar, and name one's {} file", kMetaExtension);
    meta = &member;
  }
  if (meta == nullptr) fail("it has no {} file", kMetaExtension);
  Description description = read_description(file, meta->bytes);
  const auto find = [&](const std::string& name) -> std::optional<ByteRange> {
    const auto found = std::find_if(members.rbegin(), members.rend(),
                                    [&](const tar::Member& member) { return member.name == name; });
    return found == members.rend() ? std::nullopt : std::optional(found->bytes);
  };
  std::filesystem::path data = of_pair(meta->name, kDataExtension);
  if (description.dataset && !find(data)) data.replace_filename(*description.dataset);
  const std::optional<ByteRange> dataset = find(data);
  if (!dataset) fail("it has no file with the samples that its metadata describes");
  return {std::move(file), *dataset, std::move(description), find(data.string() + kLinesExtension)};
}

Parts parts_of_pair(const std::filesystem::path& path) {
  const InputFile meta(of_pair(path, kMetaExtension));
  Description description = read_description(meta, {0, meta.size()});
  std::filesystem::path data = of_pair(path, kDataExtension);
  if (description.dataset) data.replace_filename(*description.dataset);
  InputFile file(data);
  const ByteRange all{0, file.size()};
  return {std::move(file), all, std::move(description), std::nullopt};
}

/// A recording that Headrace wrote, with the lines that describe each of its frames.
class LinedStore final : public FrameStore {
 public:
  LinedStore(Parts parts, const StreamInfo& array, const std::filesystem::path& lines,
             const ReplayOptions& options)
      : file_(std::move(parts.file)),
        start_(parts.dataset.offset),
        lines_(lines, array, options.relay, parts.lines),
        rows_(parts.description.rows),
        samples_(parts.description.samples_per_frame.value_or(0)),
        frame_bytes_(protocol::checked_bytes(array.dtype, array.shape).value_or(0)) {
    const Description& described = parts.description;
    if (frame_bytes_ == 0 ||
        Wide{samples_} * described.channels * described.datatype.bytes() != frame_bytes_)
      fail("it is damaged: its headrace:frame does not match its samples");
    frames_ = parts.dataset.size / frame_bytes_;
    contents_ = lines_.contents();
  }

  bool next(StoredFrame& frame) override {
    if (!lines_.next(frame)) {
      if (index_ < frames_ && !std::exchange(warned_, true)) {
        log::warn("the last {} frames of {} were never confirmed, and are left out",
                  format_count(frames_ - index_), file_.path().string());
      }
      return false;
    }
    if (index_ == frames_) fail("it has been cut short, and lacks some of its frames");
    frame.place.index = index_++;
    return true;
  }

  void rewind() override {
    index_ = 0;
    lines_.rewind();
  }

  std::uint64_t gap_at_end(std::uint64_t relay) override { return lines_.gap_at_end(relay); }
  std::vector<StoredEvent> events_at_end() override { return lines_.events_at_end(); }

  void read_values(std::span<const StoredPlace> places, std::span<std::byte> to) override {
    // Each piece is checked while it is still in the cache.
    const std::size_t at_once = std::max<std::size_t>(256 * kKiB / frame_bytes_, 1);
    for (std::size_t first = 0; first < places.size(); first += at_once) {
      const auto some = places.subspan(first, std::min(at_once, places.size() - first));
      const auto piece = to.subspan(first * frame_bytes_, some.size() * frame_bytes_);
      if (rows_ > 1) interleaved_.resize(piece.size());
      const std::span<std::byte> stored = rows_ > 1 ? interleaved_ : piece;
      file_.read_at(start_ + some.front().index * frame_bytes_, stored);
      for (std::size_t i = 0; i < some.size(); ++i)
        check(some[i], stored.subspan(i * frame_bytes_, frame_bytes_));
      if (rows_ > 1)
        transpose(stored, samples_, rows_, frame_bytes_ / samples_ / rows_, piece.data());
    }
  }

 private:
  static void check(const StoredPlace& place, Bytes frame) {
    if (!place.checksum || *place.checksum == frame_checksum(frame)) return;
    fail(
        "the frame at index {} does not have its checksum, so it is damaged or has been replaced; "
        "to replay it from the SigMF metadata alone, set `metadata: none`",
        place.index);
  }

  InputFile file_;
  std::uint64_t start_;
  MetadataReader lines_;
  std::uint64_t rows_;
  std::uint64_t samples_;
  std::uint64_t frame_bytes_;
  std::uint64_t frames_ = 0;
  std::uint64_t index_ = 0;
  bool warned_ = false;
  std::vector<std::byte> interleaved_;
};

}  // namespace

std::unique_ptr<FrameStore> open_sigmf_store(const ReplayOptions& options) {
  if (options.metadata && !options.metadata->empty())
    fail("a SigMF recording has its own metadata; remove source.metadata, or set it to none");
  Parts parts =
      names_archive(options.path) ? parts_of_archive(options.path) : parts_of_pair(options.path);
  const std::optional<ArrayType> frame = parts.description.frame;
  if (frame && !options.metadata && !options.samples) {
    const std::filesystem::path lines =
        parts.lines ? parts.file.path() : Sidecar::path_for(parts.file.path());
    std::error_code absent;
    const std::uint64_t line_bytes = parts.lines ? parts.lines->size : file_size(lines, absent);
    // Even a recording without samples may have a line, with its events and losses.
    if (!absent && (line_bytes > 0 || parts.dataset.size > 0)) {
      StreamInfo array;
      array.dtype = frame->dtype;
      array.shape = frame->shape;
      return std::make_unique<LinedStore>(std::move(parts), array, lines, options);
    }
    if (parts.dataset.size > 0) {
      parts.description.warnings.push_back(fmt::format(
          "{} is not there, so its frames get new ids and fields, from the SigMF metadata",
          lines.filename().string()));
    }
  }
  return cut_into_frames(std::move(parts.file), parts.dataset, std::move(parts.description),
                         options.samples);
}

}  // namespace headrace::sigmf
