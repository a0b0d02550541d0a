// How numbers are read from elements and rounded into them. The CPU and the kernels share this.
#pragma once

#include <bit>
#include <cmath>
#include <cstdint>
#include <cstring>
#include <limits>
#include <type_traits>

#include "core/portable.hpp"
#include "headrace/types.hpp"

#ifdef __CUDACC__
#include <cuda_fp16.h>
#endif

namespace headrace {

inline constexpr std::uint32_t kCanonicalNan = 0x7fc00000;
inline constexpr float kNan = std::bit_cast<float>(kCanonicalNan);

/// std::clamp takes references, and a kernel cannot take a reference to a host constant.
template <typename T>
HEADRACE_PORTABLE T clamp(T value, T low, T high) {
  const T raised = value > low ? value : low;
  return raised < high ? raised : high;
}

/// NaN gives `low`. The CPU and the GPU each use the form that is fastest on them.
HEADRACE_PORTABLE inline float clamp(float value, float low, float high) {
#ifdef __CUDA_ARCH__
  return fminf(fmaxf(value, low), high);
#else
  return clamp<float>(value, low, high);
#endif
}

template <typename T>
HEADRACE_PORTABLE T swap_bytes(T element) {
  std::uint64_t bits = 0;
  memcpy(&bits, &element, sizeof element);
#ifdef __CUDA_ARCH__
  bits = std::uint64_t{__byte_perm(bits, 0, 0x0123)} << 32U | __byte_perm(bits >> 32U, 0, 0x0123);
#else
  bits = __builtin_bswap64(bits);
#endif
  bits >>= 64 - 8 * sizeof element;
  memcpy(&element, &bits, sizeof element);
  return element;
}

struct Half {
  std::uint16_t bits;

  HEADRACE_PORTABLE static Half from(float value) {
    if (value != value) return {0x7e00};
#ifdef __CUDA_ARCH__
    return {__half_as_ushort(__float2half_rn(value))};
#else
    const auto all = std::bit_cast<std::uint32_t>(value);
    const std::uint32_t size = all & 0x7fffffffU;
    // At 0.5, a float32's last bit is worth as much as that of a subnormal float16.
    const std::uint32_t small =
        std::bit_cast<std::uint32_t>(std::bit_cast<float>(size) + 0.5F) - 0x3f000000U;
    const std::uint32_t usual = (size - 0x38000000U + 0xfffU + (size >> 13U & 1U)) >> 13U;
    const std::uint32_t result = size < 0x38800000U ? small : usual < 0x7c00U ? usual : 0x7c00U;
    return {static_cast<std::uint16_t>((all >> 16U & 0x8000U) | result)};
#endif
  }

  HEADRACE_PORTABLE explicit operator float() const {
#ifdef __CUDA_ARCH__
    return __half2float(__ushort_as_half(bits));
#else
    const std::uint32_t size = bits & 0x7fffU;
    const std::uint32_t small = std::bit_cast<std::uint32_t>(static_cast<float>(size) * 0x1p-24F);
    const std::uint32_t usual = (size << 13U) + (size < 0x7c00U ? 0x38000000U : 0x70000000U);
    return std::bit_cast<float>((bits & 0x8000U) << 16U | (size < 0x400U ? small : usual));
#endif
  }
};

struct BFloat {
  std::uint16_t bits;

  HEADRACE_PORTABLE static BFloat from(float value) {
    const std::uint32_t all = value != value ? +kCanonicalNan : std::bit_cast<std::uint32_t>(value);
    return {static_cast<std::uint16_t>((all + 0x7fffU + (all >> 16U & 1U)) >> 16U)};
  }
  HEADRACE_PORTABLE explicit operator float() const {
    return std::bit_cast<float>(std::uint32_t{bits} << 16U);
  }
};

HEADRACE_PORTABLE constexpr bool is_integer(DType dtype) { return dtype <= DType::int64; }
constexpr bool is_complex(DType dtype) {
  return dtype == DType::complex64 || dtype == DType::complex128;
}

/// The type of a complex number's two parts. Any other type is returned as it is.
constexpr DType component_of(DType dtype) {
  if (!is_complex(dtype)) return dtype;
  return dtype == DType::complex64 ? DType::float32 : DType::float64;
}

/// Calls `function` with a value of the C++ type that matches `dtype`, which must be an integer
/// type.
template <typename Function>
HEADRACE_PORTABLE void with_integer_type(DType dtype, Function function) {
  switch (dtype) {
    case DType::boolean:
    case DType::uint8:
      return function(std::uint8_t{});
    case DType::int8:
      return function(std::int8_t{});
    case DType::uint16:
      return function(std::uint16_t{});
    case DType::int16:
      return function(std::int16_t{});
    case DType::uint32:
      return function(std::uint32_t{});
    case DType::int32:
      return function(std::int32_t{});
    case DType::uint64:
      return function(std::uint64_t{});
    default:
      return function(std::int64_t{});
  }
}

template <typename Function>
HEADRACE_PORTABLE void with_type(DType dtype, Function function) {
  switch (dtype) {
    case DType::float16:
      return function(Half{});
    case DType::bfloat16:
      return function(BFloat{});
    case DType::float32:
      return function(float{});
    case DType::float64:
      return function(double{});
    default:
      return with_integer_type(dtype, function);
  }
}

struct Element {
  DType dtype = DType::uint8;
  /// Whether some values may be invalid. Those are NaN in a float type, and `kInvalid` in an
  /// integer type.
  bool marks = false;
};

template <typename T>
inline constexpr T kInvalid =
    std::is_signed_v<T> ? std::numeric_limits<T>::min() : std::numeric_limits<T>::max();
template <typename T>
inline constexpr T kMin = std::numeric_limits<T>::min();
template <typename T>
inline constexpr T kMax = std::numeric_limits<T>::max();

/// The intermediate value of a conversion between integer types, where float32 would lose bits.
struct ExactInteger {
  std::int64_t value;
  bool invalid;
};

template <typename T>
HEADRACE_PORTABLE void decode(T element, bool marks, float& number) {
  number = static_cast<float>(element);
  if constexpr (std::is_integral_v<T>) number = marks && element == kInvalid<T> ? kNan : number;
}

template <typename T>
HEADRACE_PORTABLE void decode(T element, bool marks, ExactInteger& number) {
  number = {static_cast<std::int64_t>(element), marks && element == kInvalid<T>};
  if (std::is_unsigned_v<T> && number.value < 0) number.value = kMax<std::int64_t>;
}

/// Returns the invalid value, or 0 if the type has none, for an `invalid` element. It clamps any
/// other element so that it cannot be mistaken for the invalid value.
template <typename T>
HEADRACE_PORTABLE T mark_or_clamp(T element, bool invalid, bool marks) {
  const T reserved = marks ? 1 : 0;
  const T valid = std::is_signed_v<T> ? clamp<T>(element, kMin<T> + reserved, kMax<T>)
                                      : clamp<T>(element, kMin<T>, kMax<T> - reserved);
  return invalid ? (marks ? kInvalid<T> : T{}) : valid;
}

/// Rounds to even and clamps, for integers of 32 and 64 bits.
template <typename T>
HEADRACE_PORTABLE T saturate(float number) {
#ifdef __CUDA_ARCH__
  if constexpr (sizeof(T) == 4) {
    return std::is_signed_v<T> ? __float2int_rn(number) : __float2uint_rn(number);
  } else {
    return std::is_signed_v<T> ? __float2ll_rn(number) : __float2ull_rn(number);
  }
#else
  const bool too_high = number >= static_cast<float>(kMax<T>);
  const bool inside = !too_high && number > static_cast<float>(kMin<T>);
  const auto rounded = static_cast<T>(rintf(inside ? number : 0));
  return inside ? rounded : too_high ? kMax<T> : kMin<T>;
#endif
}

/// Stores a number as an element. Integers are clamped, and rounded to even. Every NaN gets the
/// same bits, because CPUs and GPUs would otherwise disagree about them.
template <typename T>
HEADRACE_PORTABLE void encode(float number, bool marks, T& element) {
  if constexpr (std::is_class_v<T>) {
    element = T::from(number);
  } else if constexpr (std::is_floating_point_v<T>) {
    element = number != number ? static_cast<T>(kNan) : number;
  } else if constexpr (sizeof(T) <= 2) {
    const float low = marks && std::is_signed_v<T> ? kMin<T> + 1 : kMin<T>;
    const float high = marks && std::is_unsigned_v<T> ? kMax<T> - 1 : kMax<T>;
    const float known = number != number ? (marks ? kInvalid<T> : 0) : clamp(number, low, high);
    // At 1.5 x 2^23, a float32's last bit is worth 1, so the addition leaves the rounded integer in
    // the low bits. This is faster than a conversion.
    element = static_cast<T>(std::bit_cast<std::uint32_t>(known + 0x1.8p23F));
  } else {
    element = mark_or_clamp(saturate<T>(number), number != number, marks);
  }
}

template <typename T>
HEADRACE_PORTABLE void encode(ExactInteger number, bool marks, T& element) {
  constexpr std::int64_t kHighest = sizeof(T) == 8 ? kMax<std::int64_t> : kMax<T>;
  element = mark_or_clamp(static_cast<T>(clamp<std::int64_t>(number.value, kMin<T>, kHighest)),
                          number.invalid, marks);
}

/// Dispatches over only those element types that a `Number` can be converted from and to.
template <typename Number, typename Function>
HEADRACE_PORTABLE void with_type_for(DType dtype, Function function) {
  if constexpr (std::is_same_v<Number, ExactInteger>) {
    with_integer_type(dtype, function);
  } else {
    with_type(dtype, function);
  }
}

}  // namespace headrace
