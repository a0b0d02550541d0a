#include "record/sigmf/sample_frames.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <utility>

#include "core/clock.hpp"
#include "core/fail.hpp"
#include "core/frame_limits.hpp"

namespace headrace::sigmf {
namespace {

constexpr std::uint64_t kMostDefaultSamples = 65'536;
constexpr std::uint64_t kMostDefaultBytes = 4 * kMiB;
/// Shorter frames would be slow, so the ends of segments are padded instead.
constexpr std::uint64_t kFewestDefaultSamples = 256;

template <typename T>
void swap_each(std::span<std::byte> bytes) {
  for (std::size_t at = 0; at < bytes.size(); at += sizeof(T))
    store_big(&bytes[at], load<T>(&bytes[at]));
}

/// No frame has samples of two capture segments.
class SampleFrames final : public FrameStore {
 public:
  SampleFrames(InputFile file, ByteRange dataset, Description description,
               std::optional<std::uint64_t> samples)
      : file_(std::move(file)),
        described_(std::move(description)),
        step_(described_.channels * described_.datatype.bytes()) {
    contents_.warnings = described_.warnings;
    find_segments(dataset);
    samples_ = samples.value_or(described_.samples_per_frame.value_or(default_samples()));
    if (samples_ == 0 || samples_ > kLargestFrame / step_)
      fail("a frame may have {} at most; lower source.samples", format_size(kLargestFrame));
    std::uint64_t frames = 0;
    for (Segment& segment : segments_) {
      segment.first_frame = frames;
      frames += divide_up(segment.samples, samples_);
    }
    describe();
  }

  bool next(StoredFrame& frame) override {
    if (at_.segment == segments_.size()) return false;
    const Segment& segment = segments_[at_.segment];
    if (at_.sample == 0 && at_.segment > 0)
      frame.gap = step_over(segments_[at_.segment - 1], segment);
    FrameInfo& info = frame.info;
    frame.place.index = segment.first_frame + at_.sample / samples_;
    info.id = at_.id + frame.gap;
    at_.id = info.id + 1;
    info.restarts = at_.restarts;
    give_fields(*segment.capture, info);
    const std::uint64_t count = std::min(samples_, segment.samples - at_.sample);
    mark_incomplete(segment.capture->sample_start + at_.sample, count, info);
    if (count < samples_) info.missing.push_back({count * step_, (samples_ - count) * step_});
    frame.complete = info.complete();
    at_.sample += count;
    if (at_.sample == segment.samples) {
      ++at_.segment;
      at_.sample = 0;
    }
    return true;
  }

  void rewind() override { at_ = {}; }
  std::uint64_t gap_at_end(std::uint64_t /*relay*/) override { return 0; }

  void read_values(std::span<const StoredPlace> places, std::span<std::byte> to) override {
    std::uint64_t index = places.front().index;
    for (std::span<std::byte> rest = to; !rest.empty();) {
      const Segment& segment =
          *std::prev(std::ranges::upper_bound(segments_, index, {}, &Segment::first_frame));
      const std::uint64_t first = (index - segment.first_frame) * samples_;
      const std::uint64_t count = std::min(segment.samples - first, rest.size() / step_);
      const std::uint64_t padded = round_up(count, samples_);
      file_.read_at(segment.offset + first * step_, rest.first(count * step_));
      std::ranges::fill(rest.subspan(count * step_, (padded - count) * step_), std::byte{});
      rest = rest.subspan(padded * step_);
      index += padded / samples_;
    }
    const std::size_t width =
        described_.datatype.big_endian ? size_of(described_.datatype.component) : 1;
    if (width == 2) swap_each<std::uint16_t>(to);
    if (width == 4) swap_each<std::uint32_t>(to);
    if (width == 8) swap_each<std::uint64_t>(to);
  }

 private:
  /// A capture that has samples.
  struct Segment {
    const Description::Capture* capture;
    std::uint64_t offset;
    std::uint64_t samples;
    std::uint64_t first_frame = 0;
  };
  struct Position {
    std::size_t segment = 0;
    std::uint64_t sample = 0;
    std::size_t incomplete = 0;
    std::uint64_t id = 0;
    std::uint32_t restarts = 0;
  };

  void find_segments(ByteRange dataset) {
    const std::vector<Description::Capture>& captures = described_.captures;
    Wide bytes = Wide{dataset.size} - described_.trailing_bytes;
    Wide offset = dataset.offset;
    for (std::size_t i = 0; i < captures.size(); ++i) {
      offset += captures[i].header_bytes;
      bytes -= captures[i].header_bytes;
      if (bytes < 0) fail("it has fewer bytes than its metadata gives to headers and trailers");
      auto samples = static_cast<std::uint64_t>(bytes / step_);
      if (i + 1 < captures.size())
        samples = std::min(samples, captures[i + 1].sample_start - captures[i].sample_start);
      if (samples > 0)
        segments_.push_back({&captures[i], static_cast<std::uint64_t>(offset), samples});
      offset += Wide{samples} * step_;
      bytes -= Wide{samples} * step_;
    }
    if (bytes > 0)
      contents_.warnings.emplace_back("it ends in a part of a sample, which is left out");
  }

  /// The longest usual frame that needs no padding, if there is one.
  [[nodiscard]] std::uint64_t default_samples() const {
    const std::uint64_t most =
        std::clamp<std::uint64_t>(kMostDefaultBytes / step_, 1, kMostDefaultSamples);
    std::uint64_t common = 0;
    std::uint64_t longest = 1;
    for (const Segment& segment : segments_) {
      common = std::gcd(common, segment.samples);
      longest = std::max(longest, segment.samples);
    }
    std::uint64_t samples = std::min(most, longest);
    while (common % samples != 0) --samples;
    const std::uint64_t fewest = std::min({kFewestDefaultSamples, longest, most});
    return samples >= fewest ? samples : std::min({most, longest, 16 * kFewestDefaultSamples});
  }

  void describe() {
    const Datatype& type = described_.datatype;
    StreamInfo& stream = contents_.stream.info;
    stream.dtype = type.component;
    stream.shape = {samples_};
    if (described_.channels > 1) stream.shape.push_back(described_.channels);
    if (type.complex && type.component == DType::float32) {
      stream.dtype = DType::complex64;
    } else if (type.complex && type.component == DType::float64) {
      stream.dtype = DType::complex128;
    } else if (type.complex) {
      stream.shape.push_back(2);
    }
    stream.fields = {"sample_rate", "frequency", "time_seconds", "time_picoseconds", "complex"};
    const auto has_time = [](const Segment& segment) {
      return segment.capture->datetime.has_value();
    };
    const bool dated = std::ranges::all_of(segments_, has_time);
    contents_.has_times = described_.sample_rate.has_value();
    contents_.stream.origin = {
        .timed = dated && contents_.has_times,
        .ids_comparable = false,
        .sampling = {.samples = samples_, .rate = described_.sample_rate.value_or(0)}};
    if (std::ranges::any_of(segments_,
                            [&](const Segment& one) { return one.samples % samples_ != 0; })) {
      contents_.warnings.push_back(fmt::format(
          "a segment does not fill its last frame of {} samples, which is padded with zeros and "
          "counts as incomplete; source.samples sets the length",
          samples_));
    }
  }

  /// Returns the frames that were lost between two segments, and counts a restart if there is one.
  std::uint64_t step_over(const Segment& before, const Segment& after) {
    const auto index_of = [](const Segment& segment) {
      return Wide{segment.capture->global_index.value_or(segment.capture->sample_start)};
    };
    const Wide lost = index_of(after) - index_of(before) - before.samples;
    const bool goes_back = lost < 0 && after.capture->global_index;
    if (goes_back || after.capture->restarts != before.capture->restarts) ++at_.restarts;
    // The padding of the last frame stands for some of the lost samples already.
    const Wide rest = lost - (round_up(before.samples, samples_) - before.samples);
    return rest > 0 ? divide_up(static_cast<std::uint64_t>(rest), samples_) : 0;
  }

  void give_fields(const Description::Capture& capture, FrameInfo& frame) const {
    const double rate = capture.sample_rate.value_or(described_.sample_rate.value_or(0));
    const auto whole = [](double hertz) {
      return static_cast<std::uint64_t>(std::round(std::max(hertz, 0.0)));
    };
    frame.fields = {whole(rate), whole(capture.frequency.value_or(0)), UINT64_MAX, UINT64_MAX,
                    described_.datatype.complex ? 1U : 0U};
    if (rate == 0 && at_.sample > 0) return;
    // Without a date, the time since the first sample still paces a replay.
    const std::uint64_t sample = at_.sample + (capture.datetime ? 0 : capture.sample_start);
    const long double seconds = rate > 0 ? static_cast<long double>(sample) / rate : 0;
    constexpr long double kLongest = 1e12L;
    const Picoseconds time =
        capture.datetime.value_or(0) +
        static_cast<Wide>(std::round(std::min(seconds, kLongest) * kPicosecondsInASecond));
    frame.received =
        Time(Duration(static_cast<std::int64_t>(std::min<Wide>(time / 1000, INT64_MAX))));
    if (!capture.datetime) return;
    frame.fields[2] = static_cast<std::uint64_t>(time / kPicosecondsInASecond);
    frame.fields[3] = static_cast<std::uint64_t>(time % kPicosecondsInASecond);
  }

  void mark_incomplete(std::uint64_t first, std::uint64_t count, FrameInfo& frame) {
    const std::uint64_t end = first + count;
    std::uint64_t marked = first;
    for (; at_.incomplete < described_.incomplete.size(); ++at_.incomplete) {
      const ByteRange range = described_.incomplete[at_.incomplete];
      const std::uint64_t from = std::max(range.offset, marked);
      const std::uint64_t to = std::min(range.offset + range.size, end);
      if (from < to) frame.missing.push_back({(from - first) * step_, (to - from) * step_});
      marked = std::max(marked, to);
      if (range.offset + range.size > end) break;
    }
  }

  InputFile file_;
  Description described_;
  /// The bytes of one sample time in all channels.
  std::uint64_t step_;
  std::uint64_t samples_ = 0;
  std::vector<Segment> segments_;
  Position at_;
};

}  // namespace

std::unique_ptr<FrameStore> cut_into_frames(InputFile file, ByteRange dataset,
                                            Description description,
                                            std::optional<std::uint64_t> samples) {
  return std::make_unique<SampleFrames>(std::move(file), dataset, std::move(description), samples);
}

}  // namespace headrace::sigmf
