// The `spectrum` stage: averaged power spectra along the last axis, by Welch's method.
#include <algorithm>
#include <array>
#include <nlohmann/json.hpp>
#include <numbers>

#include "core/names.hpp"
#include "core/units.hpp"
#include "stages/launch.hpp"
#include "stages/spectrum/cuda_spectrometer.hpp"
#include "stages/spectrum/samples.hpp"
#include "stages/spectrum/spectrometer.hpp"
#include "stages/stage_table.hpp"

namespace headrace {
namespace {

constexpr std::uint64_t kMaxSegment = 1U << 26U;
constexpr std::array<std::string_view, 4> kWindows{"hann", "hamming", "blackman", "rectangular"};

/// The window is periodic, so that a tone in the middle of a bin leaks only into its nearest
/// neighbours.
std::vector<float> make_window(std::size_t kind, std::uint32_t size) {
  constexpr std::array<std::array<double, 3>, kWindows.size()> kTerms{
      {{0.5, 0.5, 0}, {0.54, 0.46, 0}, {0.42, 0.5, 0.08}, {1, 0, 0}}};
  const auto [level, first, second] = kTerms.at(kind);
  std::vector<float> window(size);
  for (std::uint32_t i = 0; i < size; ++i) {
    const double angle = 2 * std::numbers::pi * i / size;
    window[i] = static_cast<float>(level - first * std::cos(angle) + second * std::cos(2 * angle));
  }
  return window;
}

void read_segments(const Setting& setting, Segments& segments) {
  const auto count = [&](const char* key, std::uint64_t min, std::uint64_t max,
                         std::uint32_t otherwise) {
    const Setting* found = setting.find(key);
    return found != nullptr ? static_cast<std::uint32_t>(found->count(min, max)) : otherwise;
  };
  segments.size = count("size", 2, segments.samples, segments.samples);
  if (segments.size > kMaxSegment || !is_quick_transform(segments.size)) {
    setting.refuse(fmt::format(
        "transforms of {} samples would be slow; give a `size` up to {} with no prime factor above "
        "{}",
        segments.size, kMaxSegment, kMaxPrimeFactor));
  }
  segments.hop = segments.size - count("overlap", 0, segments.size - 1, 0);
  segments.per_row = (segments.samples - segments.size) / segments.hop + 1;
  if (const std::uint32_t left = (segments.samples - segments.size) % segments.hop; left != 0) {
    setting.refuse(fmt::format(
        "segments of {} leave {} of the {} samples unused; choose another `size`, or crop to {}",
        segments.size, left, segments.samples, segments.samples - left));
  }
  segments.averaged = count("average", 1, segments.per_row, segments.per_row);
  if (segments.per_row % segments.averaged != 0) {
    setting.refuse(fmt::format("`average` must divide the {} segments", segments.per_row));
  }
}

/// A lost sample spoils every spectrum that it is in.
ElementRanges spread_over_spectra(const Segments& segments, std::uint64_t per_sample,
                                  const ElementRanges& gaps) {
  const auto spectrum_of = [&](std::uint64_t element, bool latest) {
    const std::uint64_t sample = element / per_sample % segments.samples;
    const std::uint64_t segment =
        latest ? std::min<std::uint64_t>(sample / segments.hop, segments.per_row - 1)
        : sample < segments.size ? 0
                                 : (sample - segments.size) / segments.hop + 1;
    return (element / per_sample / segments.samples * segments.per_row + segment) /
           segments.averaged;
  };
  ElementRanges touched;
  for (const ByteRange& gap : gaps) {
    const std::uint64_t first = spectrum_of(gap.offset, false);
    const std::uint64_t end = spectrum_of(gap.offset + gap.size - 1, true) + 1;
    touched.push_back({first * segments.bins(), (end - first) * segments.bins()});
  }
  return touched;
}

Step open_spectrometer(const Segments& segments, std::span<const float> window,
                       const StageContext& context) {
  const auto step_of = [](auto spectrometer) -> Step {
    return [spectrometer = std::move(spectrometer)](const Frames& frames, auto) {
      (*spectrometer)(frames);
    };
  };
  if constexpr (kWithCuda) {
    if (context.processor.stream() != nullptr)
      return step_of(std::make_shared<cuda::Spectrometer>(segments, window, context));
  }
  return step_of(std::make_shared<cpu::Spectrometer>(segments, window, context));
}

Stage make_spectrum(const StageRequest& request) {
  const Setting& setting = request.setting;
  const FrameType& input = request.input;
  const Samples samples = Samples::of(request);
  Segments segments{samples.numbers, samples.complex, samples.rows, samples.per_row};
  const std::uint32_t per_sample = input.elements() / samples.rows / samples.per_row;
  read_segments(setting, segments);
  const Setting* named = setting.find("window");
  const std::size_t window =
      named != nullptr ? named->as([](std::string_view name) { return choose(name, kWindows); })
                       : 0;

  Stage stage = request.begin({{"samples", segments.complex ? "complex" : "real"},
                               {"size", segments.size},
                               {"overlap", segments.size - segments.hop},
                               {"average", segments.averaged},
                               {"window", kWindows.at(window)}});
  std::vector<std::uint64_t> shape = samples.row_shape;
  if (setting.find("average") != nullptr) shape.push_back(segments.per_row / segments.averaged);
  shape.push_back(segments.bins());
  stage.output = {DType::float32, shape, input.marks};
  stage.work_bytes = 2 * sizeof(float) * segments.rows * segments.per_row * segments.bins();
  stage.spread = [=](const ElementRanges& gaps) {
    return spread_over_spectra(segments, per_sample, gaps);
  };
  stage.check_device = check_fft_device;
  stage.open = [segments, window](const StageContext& context) {
    return open_spectrometer(segments, make_window(window, segments.size), context);
  };
  return stage;
}

}  // namespace

StageType stage_types::spectrum() {
  return {{"size", "window", "overlap", "average"}, make_spectrum};
}

}  // namespace headrace
