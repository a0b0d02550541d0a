#pragma once

#include <cstdint>
#include <nlohmann/json_fwd.hpp>
#include <vector>

#include "monitor/curve_axis.hpp"

namespace headrace {

/// A frame's values along one axis, in rising order of that axis. The frame's rows are averaged.
/// Where bins have to share a point it shows the highest, so that a narrow line stays visible.
class Curve {
 public:
  Curve(const StreamInfo& stream, const CurveAxis& axis);

  /// Adds the value, or the magnitude, that has that index in the flattened frame.
  void put(std::uint64_t index, float value);
  /// The points and their axis. A `sample_rate` above 0 gives frequencies in hertz.
  [[nodiscard]] nlohmann::json describe(double sample_rate) const;

 private:
  [[nodiscard]] std::vector<double> points() const;
  [[nodiscard]] const char* quantity() const;

  CurveAxis axis_;
  bool is_complex_;
  std::uint64_t stride_ = 1;
  std::uint64_t rows_ = 1;
  std::uint64_t bins_in_point_;
  std::vector<double> highest_;
  /// For each bin, over its valid values. They are empty unless rows are averaged.
  std::vector<double> sums_;
  std::vector<std::uint32_t> counts_;
};

}  // namespace headrace
