#include "monitor/curve.hpp"

#include <cmath>
#include <nlohmann/json.hpp>

#include "compute/element.hpp"
#include "core/units.hpp"

namespace headrace {
namespace {

constexpr std::uint64_t kMostPointsOfCurve = 4096;
// Averaging needs memory for each bin. Longer rows give their highest values instead.
constexpr std::uint64_t kMostBinsAveraged = 1U << 20U;

}  // namespace

Curve::Curve(const StreamInfo& stream, const CurveAxis& axis)
    : axis_(axis),
      is_complex_(is_complex(stream.dtype)),
      bins_in_point_(divide_up(axis.length, kMostPointsOfCurve)),
      highest_(divide_up(axis.length, bins_in_point_), stream.sparse ? 0 : kNan) {
  for (std::size_t other = 0; other < stream.shape.size(); ++other) {
    if (other != axis.position) rows_ *= stream.shape[other];
    if (other > axis.position) stride_ *= stream.shape[other];
  }
  // The rows of a plain index may have nothing in common, so their mean would say nothing.
  if (rows_ > 1 && axis.kind != CurveAxis::Kind::index && !stream.sparse &&
      axis.length <= kMostBinsAveraged) {
    sums_.resize(axis.length);
    counts_.resize(axis.length);
  }
}

void Curve::put(std::uint64_t index, float value) {
  if (std::isnan(value) || index >= rows_ * axis_.length) return;
  const std::uint64_t bin = axis_.rank_of(index / stride_ % axis_.length);
  const double magnitude = value;
  const double shown = is_complex_ && axis_.has_power ? magnitude * magnitude : magnitude;
  if (sums_.empty()) {
    double& point = highest_[bin / bins_in_point_];
    point = std::fmax(point, shown);
  } else {
    sums_[bin] += shown;
    ++counts_[bin];
  }
}

std::vector<double> Curve::points() const {
  std::vector<double> points = highest_;
  for (std::size_t bin = 0; bin < sums_.size(); ++bin) {
    double& point = points[bin / bins_in_point_];
    if (counts_[bin] > 0) point = std::fmax(point, sums_[bin] / counts_[bin]);
  }
  return points;
}

const char* Curve::quantity() const {
  if (axis_.has_power) return "Power";
  if (axis_.kind == CurveAxis::Kind::radial) return "Intensity";
  return is_complex_ ? "Magnitude" : "Value";
}

nlohmann::json Curve::describe(double sample_rate) const {
  const double scale = sample_rate > 0 ? sample_rate : 1;
  const double step = axis_.step * scale;
  const double low = axis_.lowest * scale - step / 2;
  return {{"axis",
           {{"name", axis_.name},
            {"unit", sample_rate > 0 ? "Hz" : axis_.unit},
            {"low", low},
            {"high", low + step * static_cast<double>(axis_.length)},
            {"step", step * static_cast<double>(bins_in_point_)}}},
          {"quantity", quantity()},
          {"rows", rows_},
          {"averaged", !sums_.empty()},
          {"points", points()}};
}

}  // namespace headrace
