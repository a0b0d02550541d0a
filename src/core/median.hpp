#pragma once

#include <algorithm>
#include <cmath>
#include <limits>
#include <vector>

namespace headrace {

/// Passes over NaN, and gives NaN if nothing else is there. Of two middle values, it takes the
/// higher.
inline float median_of(std::vector<float> values) {
  std::erase_if(values, [](float value) { return std::isnan(value); });
  if (values.empty()) return std::numeric_limits<float>::quiet_NaN();
  const auto middle = values.begin() + std::ssize(values) / 2;
  std::ranges::nth_element(values, middle);
  return *middle;
}

}  // namespace headrace
