#include "tools/pedestal/pixel_sums.hpp"

#include <algorithm>
#include <cmath>

#include "compute/element.hpp"
#include "core/bytes.hpp"
#include "core/units.hpp"
#include "stages/pixel/pixel_map.hpp"

namespace headrace::pedestal {
namespace {

// The sums of so many pixels stay in a core's own cache while the frames pass.
constexpr std::size_t kTilePixels = 4096;

constexpr unsigned kAdcBits = 14;
constexpr std::size_t kNoStage = kGainStages;
constexpr std::array<unsigned, kGainStages> kGainBits{0b00, 0b01, 0b11};

/// No dark pixel reads 0, but a lost packet does in a recording that does not list its losses.
bool is_absent(std::uint16_t word) { return word == 0; }

bool is_in_stage(std::uint16_t word, unsigned gain_bits) {
  return word >> kAdcBits == gain_bits && !Calibration::is_invalid(word);
}

std::uint16_t word_at(const std::byte* values, std::size_t pixel) {
  return load<std::uint16_t>(values + pixel * sizeof(std::uint16_t));
}

/// In the dark, the detector's mode sets the gain stage of all pixels. So a frame's stage is the
/// one that most of its valid words have, and a word of another stage is no sample of a pedestal.
std::size_t gain_stage_of(const DarkFrame& frame) {
  std::array<std::size_t, kGainStages> votes{};
  for (const PixelRange& range : frame.ranges) {
    for (std::size_t pixel = range.begin; pixel < range.end; ++pixel) {
      const std::uint16_t word = word_at(frame.values, pixel);
      votes[0] += is_in_stage(word, kGainBits[0]) && !is_absent(word) ? 1 : 0;
      votes[1] += is_in_stage(word, kGainBits[1]) ? 1 : 0;
      votes[2] += is_in_stage(word, kGainBits[2]) ? 1 : 0;
    }
  }
  const auto* const most = std::ranges::max_element(votes);
  const bool has_majority = 2 * *most > votes[0] + votes[1] + votes[2];
  return has_majority ? static_cast<std::size_t>(most - votes.data()) : kNoStage;
}

std::size_t plane_of(const PixelRange& range, std::size_t stage, bool jungfrau) {
  return jungfrau && stage == 0 && range.high_gain ? kHighGainPlane : stage;
}

void add_words(const std::byte* words, unsigned gain_bits, std::span<PixelSum> sums) {
  for (std::size_t pixel = 0; pixel < sums.size(); ++pixel) {
    const std::uint16_t word = word_at(words, pixel);
    if (is_absent(word)) continue;
    if (is_in_stage(word, gain_bits)) {
      sums[pixel].add(word & ((1U << kAdcBits) - 1));
    } else {
      ++sums[pixel].bad;
    }
  }
}

template <typename T>
void add_values(const std::byte* values, bool marks_invalid, std::span<PixelSum> sums) {
  for (PixelSum& sum : sums) {
    T element;
    std::memcpy(&element, values, sizeof element);
    values += sizeof element;
    // This also finds the values that are beyond float32, in which stages compute.
    float rounded = 0;
    decode(element, marks_invalid, rounded);
    if (std::isfinite(rounded)) {
      sum.add(static_cast<std::conditional_t<std::is_class_v<T>, float, double>>(element));
    } else {
      ++sum.bad;
    }
  }
}

}  // namespace

PixelSums::PixelSums(const StreamInfo& stream, bool jungfrau)
    : dtype_(stream.dtype),
      marks_invalid_(stream.marks_invalid),
      jungfrau_(jungfrau),
      pixels_(stream.frame_bytes() / size_of(dtype_)) {}

void PixelSums::add(std::span<const DarkFrame> frames, ThreadPool& threads) {
  std::vector<std::size_t> stages(frames.size());
  if (jungfrau_) {
    threads.parallel_for(frames.size(),
                         [&](std::size_t i, unsigned) { stages[i] = gain_stage_of(frames[i]); });
  }
  for (std::size_t i = 0; i < frames.size(); ++i) count_frame(frames[i], stages[i]);
  threads.parallel_for(divide_up(pixels_, kTilePixels), [&](std::size_t tile, unsigned) {
    for (std::size_t i = 0; i < frames.size(); ++i) {
      if (stages[i] != kNoStage)
        add_pixels(frames[i], stages[i], tile * kTilePixels, (tile + 1) * kTilePixels);
    }
  });
}

void PixelSums::count_frame(const DarkFrame& frame, std::size_t stage) {
  if (stage == kNoStage) {
    ++mixed_frames_;
    return;
  }
  for (std::size_t plane = 0; plane < kPlanes; ++plane) {
    const auto adds = [&](const PixelRange& one) {
      return plane_of(one, stage, jungfrau_) == plane;
    };
    if (std::ranges::none_of(frame.ranges, adds)) continue;
    planes_[plane].pixels.resize(pixels_);
    ++planes_[plane].frames;
  }
}

void PixelSums::add_pixels(const DarkFrame& frame, std::size_t stage, std::size_t begin,
                           std::size_t end) {
  auto range = std::ranges::upper_bound(frame.ranges, begin, {}, &PixelRange::end);
  for (; range != frame.ranges.end() && range->begin < end; ++range) {
    const std::size_t first = std::max(begin, range->begin);
    const std::span sums = std::span(planes_[plane_of(*range, stage, jungfrau_)].pixels)
                               .subspan(first, std::min(end, range->end) - first);
    const std::byte* const values = frame.values + first * size_of(dtype_);
    if (jungfrau_) {
      add_words(values, kGainBits[stage], sums);
    } else {
      with_type(dtype_, [&]<typename T>(T) { add_values<T>(values, marks_invalid_, sums); });
    }
  }
}

}  // namespace headrace::pedestal
