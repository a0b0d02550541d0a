#include "record/npy/npy_store.hpp"

#include <algorithm>
#include <bit>
#include <cmath>

#include "arrays/readers.hpp"
#include "core/log.hpp"
#include "core/units.hpp"
#include "record/metadata_reader.hpp"
#include "record/npy/sidecar.hpp"
#include "transport/wire/protocol.hpp"

namespace headrace {
namespace {

/// Returns an empty path if the array has no sidecar.
std::filesystem::path find_sidecar(const std::filesystem::path& array) {
  std::error_code ignored;
  for (const std::filesystem::path& name : {array, std::filesystem::canonical(array, ignored)}) {
    if (std::filesystem::exists(Sidecar::path_for(name), ignored)) return Sidecar::path_for(name);
  }
  return {};
}

class NpyStore final : public FrameStore {
 public:
  explicit NpyStore(const ReplayOptions& options) : file_(options.path) {
    read_header();
    const std::filesystem::path lines = options.metadata.value_or(find_sidecar(options.path));
    if (!lines.empty()) {
      contents_ = lines_.emplace(lines, contents_.stream.info, options.relay).contents();
      // Only a file that was named can be of release 0.1. An empty one tells nothing.
      if (!options.metadata && frames_ > 0 && !lines_->has_checksums()) fail_as_foreign(*lines_);
      return;
    }
    contents_.gaps = Gaps::unknown;
    contents_.has_times = false;
    contents_.warnings.emplace_back(
        "its ids, times and losses are unknown, so its frames count from 0 and as complete; if "
        "`recv --metadata` wrote a file with it, name that in source.metadata");
  }

  bool next(StoredFrame& frame) override {
    if (index_ == frames_) {
      // A sidecar may be a batch ahead of its array, but `recv --metadata` never is.
      if (lines_ && frames_ > 0 && !lines_->has_checksums() && lines_->next(frame))
        fail("{} has more lines than it has frames, so it is another file's", lines_->name());
      return false;
    }
    frame.place.index = frame.info.id = index_++;
    if (!lines_) return true;
    if (!lines_->next(frame)) return end_early(*lines_);
    if (!frame.info.complete() && contents_.gaps == Gaps::unknown) correct_widened_ranges(frame);
    return true;
  }

  void rewind() override {
    index_ = 0;
    if (lines_) lines_->rewind();
  }

  std::uint64_t gap_at_end(std::uint64_t relay) override {
    return lines_ ? lines_->gap_at_end(relay) : 0;
  }

  std::vector<StoredEvent> events_at_end() override {
    return lines_ ? lines_->events_at_end() : std::vector<StoredEvent>();
  }

  void read_values(std::span<const StoredPlace> places, std::span<std::byte> to) override {
    // Each piece is checked while it is still in the cache.
    const std::size_t at_once = std::max<std::size_t>(256 * kKiB / frame_bytes_, 1);
    for (std::size_t i = 0; i < places.size(); ++i) {
      const std::span<std::byte> rest = to.subspan(i * frame_bytes_);
      if (i % at_once == 0) {
        file_.read_at(start_ + places[i].index * frame_bytes_,
                      rest.first(std::min(rest.size(), at_once * frame_bytes_)));
      }
      const std::optional<std::uint32_t> expected = places[i].checksum;
      if (!lines_ || !expected || *expected == frame_checksum(rest.first(frame_bytes_))) continue;
      fail(
          "the frame at index {} is not the one that {} describes, so it is damaged or has been "
          "replaced; to replay it without ids and losses, set `metadata: none`",
          places[i].index, lines_->name());
    }
  }

 private:
  void read_header() {
    const NpyLayout layout = read_npy_header(file_.path());
    if (layout.fortran_order) fail("it is in Fortran order; save numpy.ascontiguousarray of it");
    if (layout.elements.big_endian) fail("it is big-endian; save a.astype(a.dtype.name)");
    if (layout.shape.empty()) fail("it holds one number, not an array [frames, *shape]");
    StreamInfo& stream = contents_.stream.info;
    stream.dtype = layout.boolean ? DType::boolean : layout.elements.dtype;
    stream.shape.assign(layout.shape.begin() + 1, layout.shape.end());
    start_ = layout.elements.offset;
    frames_ = layout.shape.front();
    frame_bytes_ = protocol::checked_bytes(stream.dtype, stream.shape).value_or(0);
    // A killed writer leaves more bytes than the header counts, but never fewer.
    if (start_ + Wide{frames_} * frame_bytes_ > file_.size())
      fail("it has been cut short, and lacks some of its {} frames", format_count(frames_));
  }

  [[noreturn]] static void fail_as_foreign(const MetadataReader& lines) {
    fail(
        "{} does not describe all its frames, so it may be another file's; delete it, or set "
        "`metadata: none`",
        lines.name());
  }

  /// `recv --metadata` writes its lines after the frames, so a kill can leave too few.
  bool end_early(const MetadataReader& lines) {
    if (lines.has_checksums() || index_ == 1) fail_as_foreign(lines);
    log::warn("{} describes only {} of the {} frames of {}, so the rest are left out", lines.name(),
              format_count(index_ - 1), format_count(frames_), file_.path().string());
    frames_ = --index_;
    return false;
  }

  /// Release 0.1 stored bfloat16 as float32 without saying so, and gave ranges in the bytes of the
  /// original. Such a frame shows by its zero low halves, and by NaN in the doubled ranges.
  void correct_widened_ranges(StoredFrame& frame) const {
    if (contents_.stream.info.dtype != DType::float32) return;
    std::vector<float> values(frame_bytes_ / sizeof(float));
    file_.read_at(start_ + frame.place.index * frame_bytes_,
                  std::as_writable_bytes(std::span(values)));
    const auto is_narrow = [](float x) { return (std::bit_cast<std::uint32_t>(x) & 0xffffU) == 0; };
    const auto is_lost_if_doubled = [&](ByteRange range) {
      return Wide{range.offset} + range.size <= frame_bytes_ / 2 &&
             std::ranges::all_of(std::span(values).subspan(range.offset / 2, range.size / 2),
                                 [](float x) { return std::isnan(x); });
    };
    if (!std::ranges::all_of(values, is_narrow) ||
        !std::ranges::all_of(frame.info.missing, is_lost_if_doubled))
      return;
    for (ByteRange& range : frame.info.missing) range = {2 * range.offset, 2 * range.size};
  }

  InputFile file_;
  std::optional<MetadataReader> lines_;
  std::uint64_t start_ = 0;
  std::uint64_t frames_ = 0;
  std::uint64_t frame_bytes_ = 0;
  std::uint64_t index_ = 0;
};

}  // namespace

std::unique_ptr<FrameStore> open_npy_store(const ReplayOptions& options) {
  return std::make_unique<NpyStore>(options);
}

}  // namespace headrace
