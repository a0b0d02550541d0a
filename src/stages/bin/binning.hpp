#pragma once

#include <cstdint>
#include <type_traits>

#include "compute/element.hpp"
#include "stages/frames.hpp"

namespace headrace {

/// Sums a frame of [rows, bin_height, columns, bin_width, depth] over its second and fourth axes.
struct Binning {
  Element from;
  std::uint32_t rows = 1;
  std::uint32_t bin_height = 1;
  std::uint32_t columns = 1;
  std::uint32_t bin_width = 1;
  std::uint32_t depth = 1;

  [[nodiscard]] HEADRACE_PORTABLE std::uint32_t sums() const { return rows * columns * depth; }
};

/// Integers widen, so that no sum of up to 65,535 of them overflows or equals the invalid value.
template <typename T>
using SumOf = std::conditional_t<
    !std::is_integral_v<T>, std::conditional_t<sizeof(T) == 8, double, float>,
    std::conditional_t<sizeof(T) <= 2,
                       std::conditional_t<std::is_signed_v<T>, std::int32_t, std::uint32_t>,
                       std::conditional_t<std::is_signed_v<T>, std::int64_t, std::uint64_t>>>;

/// The DType that matches SumOf.
inline DType sum_type(DType term) {
  using enum DType;
  if (term == uint8 || term == uint16) return uint32;
  if (term == int8 || term == int16) return int32;
  if (is_integer(term)) return term == uint32 ? uint64 : int64;
  return term == float64 ? float64 : float32;
}

/// A sum that is invalid if any of its terms is.
template <typename T>
struct Sum {
  SumOf<T> total{};
  bool invalid = false;

  HEADRACE_PORTABLE void add(T term) {
    if constexpr (std::is_class_v<T>) {
      total += static_cast<float>(term);
    } else {
      total += term;
    }
    if constexpr (std::is_integral_v<T>) invalid |= term == kInvalid<T>;
  }
  [[nodiscard]] HEADRACE_PORTABLE SumOf<T> result(bool marks) const {
    if constexpr (std::is_integral_v<T>) {
      return marks && invalid ? kInvalid<SumOf<T>> : total;
    } else {
      return total != total ? static_cast<SumOf<T>>(kNan) : total;
    }
  }
};

namespace cpu {
void bin(const Binning& binning, const Frames& frames);
}
namespace cuda {
void bin(const Binning& binning, const Frames& frames, CUstream_st* stream);
}

}  // namespace headrace
