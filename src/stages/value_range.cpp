#include "stages/value_range.hpp"

#include <algorithm>
#include <cmath>
#include <vector>

#include "core/log.hpp"
#include "core/median.hpp"

namespace headrace {
namespace {

// A gain that is a little above 1 clamps the top of a range, which instruments seldom reach.
constexpr double kMostClampedQuietly = 0.25;
constexpr ValueRange kFloat16Range{-65504, 65504};

ValueRange range_of(Packing packing) {
  const double count = std::ldexp(1, static_cast<int>(packing.bits));
  return packing.is_signed ? ValueRange{-count / 2, count / 2 - 1} : ValueRange{0, count - 1};
}

ValueRange scaled(ValueRange range, double scale, double offset) {
  const double first = range.lowest * scale + offset;
  const double last = range.highest * scale + offset;
  return {std::min(first, last), std::max(first, last)};
}

/// The median of one of a calibration's constants over its valid pixels, of which it has some.
double typical_constant(const std::vector<float>& constants, const PixelWork& work) {
  std::vector<float> valid;
  for (std::size_t pixel = 0; pixel < constants.size(); ++pixel) {
    if (!std::isnan((*work.subtract)[pixel])) valid.push_back(constants[pixel]);
  }
  return median_of(std::move(valid));
}

/// Follows a typical pixel, because a few nearly dead ones would stretch the range without bound.
ValueRange flat_fielded(ValueRange range, const PixelWork& work) {
  const double flat = typical_constant(*work.divide, work);
  return scaled(range, 1 / flat, -typical_constant(*work.subtract, work) / flat);
}

void warn_if_clamped(const Stage& stage, ValueRange input, ValueRange made, ValueRange room,
                     const std::string& location) {
  // Values within half a step of the room are rounded into it.
  const double lowest = std::max(made.lowest, room.lowest - 0.5);
  const double highest = std::min(made.highest, room.highest + 0.5);
  double kept = highest >= lowest ? 1 : 0;
  if (highest >= lowest && made.highest > made.lowest)
    kept = (highest - lowest) / (made.highest - made.lowest);
  if (1 - kept <= kMostClampedQuietly) return;
  log::warn(
      "{}: {} {} {:.0f}% of its input's range: values from {:.10g} to {:.10g} give {:.10g} to "
      "{:.10g}, but {} holds only {:.10g} to {:.10g}. Unless the data stays within what fits, {}",
      location, stage.info.type,
      is_integer(stage.output.dtype) ? "clamps" : "overflows to infinity for",
      std::floor(100 * (1 - kept) + 0.01), input.lowest, input.highest, made.lowest, made.highest,
      name_of(stage.output.dtype), room.lowest, room.highest,
      stage.scale_offset ? "put {type: convert, dtype: float32} before it"
                         : "choose a wider `dtype`, or put a scale_offset before it");
}

}  // namespace

std::optional<ValueRange> ValueRange::of(Element element) {
  if (!is_integer(element.dtype)) return std::nullopt;
  ValueRange range{};
  with_integer_type(element.dtype, [&]<typename T>(T) {
    range = {static_cast<double>(mark_or_clamp(kMin<T>, false, element.marks)),
             static_cast<double>(mark_or_clamp(kMax<T>, false, element.marks))};
  });
  return range;
}

std::optional<ValueRange> follow_values(const Stage& stage, std::optional<ValueRange> input,
                                        const std::string& location) {
  if (!input) return std::nullopt;
  if (!stage.pixels) {
    if (stage.values == Stage::Values::unknown) return std::nullopt;
    const double terms = stage.values == Stage::Values::summed
                             ? static_cast<double>(stage.input.elements()) / stage.output.elements()
                             : 1;
    return ValueRange{input->lowest * terms, input->highest * terms};
  }
  const PixelMap& map = stage.pixels->map;
  if (map.calibration.kind == Calibration::Kind::jungfrau) return std::nullopt;
  if (!stage.pixels->levels.empty()) {
    const auto [lowest, highest] = std::ranges::minmax(stage.pixels->levels);
    input = ValueRange{lowest, highest};
  } else if (map.packing.bits != 0) {
    input = range_of(map.packing);
  }
  ValueRange made = *input;
  if (map.calibration.kind == Calibration::Kind::flat_field)
    made = flat_fielded(made, *stage.pixels);
  for (const Operation& operation : std::span(map.operations).first(map.count)) {
    if (operation.kind != Operation::Kind::affine) return std::nullopt;
    made = scaled(made, operation.first, operation.second);
  }
  const std::optional<ValueRange> room =
      map.to.dtype == DType::float16 ? kFloat16Range : ValueRange::of(map.to);
  if (!room) return made;
  warn_if_clamped(stage, *input, made, *room, location);
  return ValueRange{std::clamp(made.lowest, room->lowest, room->highest),
                    std::clamp(made.highest, room->lowest, room->highest)};
}

}  // namespace headrace
