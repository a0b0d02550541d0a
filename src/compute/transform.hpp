// What happens to each element as its frame enters a batch: a byte swap, and a few steps that each
// scale and offset. The CPU, the kernels and the verifier share this one definition.
#pragma once

#include <array>
#include <cstdint>
#include <span>

#include "compute/element.hpp"

namespace headrace {

struct ScaleOffset {
  float scale = 1;
  float offset = 0;
};

template <typename T>
HEADRACE_PORTABLE T scale_offset(T element, ScaleOffset step) {
  encode(fmaf(step.scale, static_cast<float>(element), step.offset), false, element);
  return element;
}

struct Transform {
  static constexpr std::size_t kMaxSteps = 8;

  DType dtype = DType::uint8;
  bool swap = false;
  std::uint32_t step_count = 0;
  std::array<ScaleOffset, kMaxSteps> steps{};

  /// Whether a Transform can apply that many steps to elements of this type.
  static bool can_do(DType dtype, std::size_t steps);
  /// The steps must pass `can_do`.
  static Transform of(DType dtype, bool big_endian, std::span<const ScaleOffset> steps);

  template <typename T, std::size_t N>
  HEADRACE_PORTABLE void apply_to(std::array<T, N>& elements) const {
    if (swap) {
      for (T& element : elements) element = swap_bytes(element);
    }
    for (std::uint32_t i = 0; i < step_count; ++i) {
      for (T& element : elements) element = scale_offset(element, steps[i]);
    }
  }

  template <typename T>
  HEADRACE_PORTABLE T operator()(T element) const {
    std::array<T, 1> one{element};
    apply_to(one);
    return one[0];
  }

  /// Calls `function` with a value of the type to work on. Types that cannot be scaled are only
  /// copied or swapped, so integers as wide as their components stand in for them.
  template <typename Function>
  void visit(Function function) const {
    switch (dtype) {
      case DType::boolean:
      case DType::uint8:
        return function(std::uint8_t{});
      case DType::int8:
        return function(std::int8_t{});
      case DType::float16:
      case DType::bfloat16:
      case DType::uint16:
        return function(std::uint16_t{});
      case DType::int16:
        return function(std::int16_t{});
      case DType::complex64:
      case DType::uint32:
        return function(std::uint32_t{});
      case DType::int32:
        return function(std::int32_t{});
      case DType::complex128:
      case DType::uint64:
        return function(std::uint64_t{});
      case DType::int64:
        return function(std::int64_t{});
      case DType::float32:
        return function(float{});
      case DType::float64:
        return function(double{});
    }
  }
};

}  // namespace headrace
