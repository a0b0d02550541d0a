#include "monitor/curve_axis.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <span>

#include "monitor/stage_parameters.hpp"

namespace headrace {
namespace {

struct RadialUnit {
  std::string_view key, name, unit;
};
constexpr std::array<RadialUnit, 5> kRadialUnits{{{"q_nm^-1", "q", "nm⁻¹"},
                                                  {"q_A^-1", "q", "Å⁻¹"},
                                                  {"2th_deg", "2θ", "°"},
                                                  {"2th_rad", "2θ", "rad"},
                                                  {"r_mm", "r", "mm"}}};

bool makes_axis(const StageInfo& stage) {
  return stage.type == "spectrum" || stage.type == "pfb" || stage.type == "azimuthal";
}

std::optional<CurveAxis> radial_axis(const StageParameters& parameters) {
  const auto* const unit =
      std::ranges::find(kRadialUnits, parameters.text("unit"), &RadialUnit::key);
  const std::vector<double> range = parameters.numbers("radial_range");
  const std::uint64_t bins = parameters.count("bins");
  if (unit == kRadialUnits.end() || range.size() != 2 || bins == 0) return std::nullopt;
  const double step = (range[1] - range[0]) / static_cast<double>(bins);
  if (!std::isnormal(step) || step < 0) return std::nullopt;
  return CurveAxis{.kind = CurveAxis::Kind::radial,
                   .name = unit->name,
                   .unit = unit->unit,
                   .length = bins,
                   .lowest = range[0] + step / 2,
                   .step = step};
}

std::optional<CurveAxis> frequency_axis(const StageParameters& parameters, bool is_pfb) {
  const std::string samples = parameters.text("samples");
  const std::uint64_t size = parameters.count(is_pfb ? "channels" : "size");
  if (size == 0 || (samples != "real" && samples != "complex")) return std::nullopt;
  CurveAxis axis{.kind = CurveAxis::Kind::frequency,
                 .name = "Frequency",
                 .unit = "cycles/sample",
                 .has_power = true,
                 .length = size,
                 .step = 1 / static_cast<double>(size)};
  if (samples == "complex") {
    const std::uint64_t negative = size / 2;
    axis.lowest = -static_cast<double>(negative) * axis.step;
    if (is_pfb) axis.turn = (size - negative) % size;
  } else if (is_pfb) {
    axis.step /= 2;
  } else {
    axis.length = size / 2 + 1;
  }
  return axis;
}

/// Carries an axis through stages. Each step returns false if the axis may not hold after it.
///
/// Only the last shape is known, and a join of relays adds a leading axis without a trace in the
/// list of stages. A stage's axis 0 may therefore be a later one of the last shape. Where that
/// could go unnoticed, the axis is given up. Elsewhere its length will not be that of the frames.
class AxisFollower {
 public:
  AxisFollower(CurveAxis& axis, std::size_t rank) : axis_(axis), rank_(rank) {}

  bool follow(const StageInfo& stage) {
    const StageParameters parameters(stage);
    const std::string& type = stage.type;
    if (type == "integrate" || type == "veto" || type == "compress" || type == "sparsify")
      return true;
    if (type == "convert") return !parameters.has("from");
    if (type == "scale_offset" || type == "flat_field") {
      axis_.has_power &= parameters.number("scale") > 0 && parameters.number("offset") == 0;
      return true;
    }
    if (type == "reshape") return reshape(parameters.counts("shape"));
    used_rank_ = true;
    if (type == "crop") return crop(parameters.counts("start"), parameters.counts("shape"));
    if (type == "bin") return bin(parameters.counts("size"));
    if (type == "flip") return flip(parameters.counts("axis"));
    return type == "transpose" && transpose(parameters.counts("axes"));
  }

 private:
  [[nodiscard]] bool reshape(std::span<const std::uint64_t> shape) const {
    return !used_rank_ && !shape.empty() && shape.back() == axis_.length;
  }

  bool passes_over(std::size_t leading_axes) {
    const bool passes = leading_axes <= axis_.position;
    may_be_shorter_ |= passes;
    return passes;
  }

  bool crop(std::span<const std::uint64_t> starts, std::span<const std::uint64_t> shape) {
    if (shape.empty() || shape.size() > rank_ || starts.size() != shape.size()) return false;
    if (passes_over(shape.size())) return true;
    const std::uint64_t length = shape[axis_.position];
    const std::uint64_t start = starts[axis_.position];
    if (may_be_shorter_ || length == 0 || start + length > axis_.length) return false;
    if (length == axis_.length) return true;
    const auto [low, high] = std::minmax({axis_.rank_of(start), axis_.rank_of(start + length - 1)});
    const std::uint64_t unflipped = axis_.flipped ? axis_.length - start - length : start;
    // A range that runs over the turn has both ends of the band, and not its middle.
    if (unflipped < axis_.turn && unflipped + length > axis_.turn) return false;
    axis_.lowest += static_cast<double>(low) * axis_.step;
    axis_.length = high - low + 1;
    axis_.turn = 0;
    return true;
  }

  bool bin(std::span<const std::uint64_t> sizes) {
    if (sizes.empty() || sizes.size() > rank_) return false;
    if (passes_over(sizes.size())) return true;
    const std::uint64_t size = sizes[axis_.position];
    if (size == 0 || axis_.length % size != 0 || axis_.turn % size != 0) return false;
    axis_.lowest += static_cast<double>(size - 1) / 2 * axis_.step;
    axis_.step *= static_cast<double>(size);
    axis_.length /= size;
    axis_.turn /= size;
    return true;
  }

  bool flip(std::span<const std::uint64_t> axes) {
    if (axes.empty() || std::ranges::max(axes) >= rank_) return false;
    const auto times = std::ranges::count(axes, axis_.position);
    axis_.flipped = axis_.flipped != (times == 1);
    return times == 1 || (times == 0 && transposed_);
  }

  bool transpose(std::span<const std::uint64_t> axes) {
    if (axes.size() != rank_ || std::ranges::count(axes, axis_.position) != 1) return false;
    axis_.position =
        static_cast<std::size_t>(std::ranges::find(axes, axis_.position) - axes.begin());
    transposed_ = true;
    return true;
  }

  CurveAxis& axis_;
  std::size_t rank_;
  bool used_rank_ = false;
  /// A crop or a bin seemed to leave the axis alone, which it did not if a join came after it.
  bool may_be_shorter_ = false;
  /// A transposition names every axis, which shows that no join came after it.
  bool transposed_ = false;
};

std::optional<CurveAxis> axis_from_stages(const StreamInfo& stream) {
  const std::vector<StageInfo>& stages = stream.stages;
  const auto maker = std::find_if(stages.rbegin(), stages.rend(), makes_axis);
  if (maker == stages.rend()) return std::nullopt;
  const StageParameters parameters(*maker);
  const bool is_radial = maker->type == "azimuthal";
  // Patterns with more axes come from a join, whose relays may each have a range of their own.
  if (is_radial && stream.shape.size() > 1) return std::nullopt;
  std::optional<CurveAxis> axis =
      is_radial ? radial_axis(parameters) : frequency_axis(parameters, maker->type == "pfb");
  if (!axis) return std::nullopt;
  axis->stage = static_cast<std::size_t>(stages.rend() - maker) - 1;
  axis->position = stream.shape.size() - 1;
  AxisFollower follower(*axis, stream.shape.size());
  for (const StageInfo& stage : std::span(maker.base(), stages.end())) {
    if (!follower.follow(stage)) return std::nullopt;
  }
  return stream.shape[axis->position] == axis->length ? axis : std::nullopt;
}

}  // namespace

std::optional<CurveAxis> curve_axis_of(const StreamInfo& stream) {
  const std::vector<std::uint64_t>& shape = stream.shape;
  if (shape.empty()) return std::nullopt;
  if (auto axis = axis_from_stages(stream)) return axis;
  if (std::ranges::count_if(shape, [](std::uint64_t length) { return length > 1; }) > 1 &&
      std::ranges::count(stream.stages, "spectrum", &StageInfo::type) == 0)
    return std::nullopt;
  std::size_t position = shape.size() - 1;
  while (position > 0 && shape[position] == 1) --position;
  return CurveAxis{.position = position, .length = shape[position]};
}

}  // namespace headrace
