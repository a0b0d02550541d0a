#include "monitor/sample_rate.hpp"

#include <algorithm>
#include <cmath>
#include <functional>
#include <numeric>
#include <utility>

#include "compute/element.hpp"
#include "monitor/stage_parameters.hpp"

namespace headrace {
namespace {

std::uint64_t elements_in(std::span<const std::uint64_t> shape) {
  return std::accumulate(shape.begin(), shape.end(), std::uint64_t{1}, std::multiplies<>());
}

std::optional<std::size_t> index_of_field(const StreamInfo& stream, std::string_view name) {
  const auto found = std::ranges::find(stream.fields, name);
  if (found == stream.fields.end()) return std::nullopt;
  return found - stream.fields.begin();
}

bool keeps_axes(const StageInfo& stage) {
  return stage.type == "scale_offset" || stage.type == "flat_field" || stage.type == "veto" ||
         stage.type == "compress" ||
         (stage.type == "convert" && !StageParameters(stage).has("from"));
}

/// Whether the samples lie in the order in which they arrived.
bool keeps_order(const StageInfo& stage) {
  return keeps_axes(stage) || stage.type == "convert" || stage.type == "reshape";
}

/// Finds the axis with one step for each sample, in a frame whose samples lie as they arrived.
std::optional<std::size_t> time_axis_of(std::span<const std::uint64_t> shape,
                                        const Sampling& sampling) {
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    if (shape[axis] == 1) continue;
    const std::uint64_t steps = elements_in(shape.first(axis + 1));
    if (sampling.samples == 0 ? steps == sampling.rows * shape[axis]
                              : steps == sampling.rows * sampling.samples)
      return axis;
  }
  return std::nullopt;
}

/// Whether `axis` of the first stage's input is the one that the last stage transforms.
bool reaches_transform(std::size_t axis, std::span<const StageInfo> stages,
                       const ArrayType& last_input) {
  for (const StageInfo& stage : stages.first(stages.size() - 1)) {
    if (stage.type == "transpose") {
      const std::vector<std::uint64_t> axes = StageParameters(stage).counts("axes");
      axis = static_cast<std::size_t>(std::ranges::find(axes, axis) - axes.begin());
    } else if (stage.type != "crop" && !keeps_axes(stage)) {
      return false;
    }
  }
  const bool has_pairs =
      StageParameters(stages.back()).text("samples") == "complex" && !is_complex(last_input.dtype);
  return axis + (has_pairs ? 2 : 1) == last_input.shape.size();
}

/// Whether a frame has as many spectra as one channel in each row gives. That is the only proof
/// for a stage of another relay, whose input is not known.
bool has_spectra_of_one_channel(const StreamInfo& stream, const CurveAxis& axis,
                                const Sampling& sampling) {
  const auto may_drop_spectra = [&](const StageInfo& stage) {
    return stream.shape.size() > 1 && (stage.type == "crop" || stage.type == "bin");
  };
  if (std::ranges::any_of(std::span(stream.stages).subspan(axis.stage), may_drop_spectra))
    return false;
  const StageParameters parameters(stream.stages[axis.stage]);
  std::uint64_t size = parameters.count("size");
  std::uint64_t overlap = parameters.count("overlap");
  std::uint64_t averaged = parameters.count("average");
  if (stream.stages[axis.stage].type == "pfb") {
    size = parameters.count("channels") * (parameters.text("samples") == "real" ? 2 : 1);
    overlap = 0;
    averaged = 1;
  }
  if (overlap >= size || size > sampling.samples) return false;
  const std::uint64_t segments = (sampling.samples - size) / (size - overlap) + 1;
  return (sampling.samples - size) % (size - overlap) == 0 &&
         elements_in(stream.shape) / axis.length * averaged == sampling.rows * segments;
}

}  // namespace

SampleRate::SampleRate(const StreamInfo& stream, const CurveAxis& axis, const Sampling& sampling,
                       std::span<const ArrayType> own_inputs)
    : sampling_(sampling),
      rate_field_(index_of_field(stream, "sample_rate")),
      seconds_field_(index_of_field(stream, "time_seconds")),
      picoseconds_field_(index_of_field(stream, "time_picoseconds")) {
  if (axis.kind != CurveAxis::Kind::frequency) return;
  const auto stages = std::span(stream.stages).first(axis.stage + 1);
  const auto in_order = stages.first(
      static_cast<std::size_t>(std::ranges::find_if_not(stages, keeps_order) - stages.begin()));
  const std::size_t first_own = stream.stages.size() - own_inputs.size();
  if (in_order.size() == axis.stage &&
      (sampling.one_channel || has_spectra_of_one_channel(stream, axis, sampling))) {
    runs_along_time_ = true;
  } else if (in_order.size() >= first_own) {
    // A stated rate counts steps of the shape that arrived, if nothing else says what it counts.
    if (sampling.samples == 0 && sampling.rate > 0 &&
        std::ranges::count(in_order, "reshape", &StageInfo::type) > 0)
      return;
    const std::vector<std::uint64_t>& shape = own_inputs[in_order.size() - first_own].shape;
    const std::optional<std::size_t> time_axis = time_axis_of(shape, sampling);
    if (!time_axis) return;
    samples_ = shape[*time_axis];
    runs_along_time_ = reaches_transform(*time_axis, stages.subspan(in_order.size()),
                                         own_inputs[axis.stage - first_own]);
  }
}

double SampleRate::of(const FrameInfo& frame) {
  if (!runs_along_time_) return 0;
  if (rate_field_ && *rate_field_ < frame.fields.size() && frame.fields[*rate_field_] != 0) {
    // The field is rounded to whole hertz, and the layout's own rate is not.
    const auto given = static_cast<double>(frame.fields[*rate_field_]);
    return std::abs(given - sampling_.rate) < 1 ? sampling_.rate : given;
  }
  return sampling_.rate > 0 ? sampling_.rate : from_times(frame);
}

double SampleRate::from_times(const FrameInfo& frame) {
  if (sampling_.ticks_per_second == 0 || !seconds_field_ || !picoseconds_field_ ||
      std::max(*seconds_field_, *picoseconds_field_) >= frame.fields.size() ||
      frame.fields[*seconds_field_] == UINT64_MAX)
    return 0;
  const Moment later{frame.id, frame.restarts, frame.fields[*seconds_field_],
                     frame.fields[*picoseconds_field_]};
  const std::optional<Moment> earlier = std::exchange(earlier_, later);
  if (!earlier || earlier->restarts != later.restarts || earlier->id >= later.id ||
      earlier->seconds > later.seconds)
    return 0;
  const double seconds =
      static_cast<double>(later.seconds - earlier->seconds) +
      (static_cast<double>(later.picoseconds) - static_cast<double>(earlier->picoseconds)) / 1e12;
  const auto per_second = static_cast<double>(sampling_.ticks_per_second);
  const double ticks = seconds * per_second / static_cast<double>(later.id - earlier->id);
  // A frame lasts a whole number of ticks, so anything else shows that the ids are not the
  // sender's.
  if (ticks < 0.5 || std::abs(ticks - std::round(ticks)) > 1e-3) return 0;
  return static_cast<double>(samples_) * per_second / std::round(ticks);
}

}  // namespace headrace
