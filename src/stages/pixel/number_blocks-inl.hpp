// Conversions between a frame's elements and a block of numbers, for the vectorised CPU loops.
//
// Highway includes this file once for each instruction set, so it has Highway's guard, which flips
// with each set, instead of `#pragma once`.
#if defined(HEADRACE_NUMBER_BLOCKS_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef HEADRACE_NUMBER_BLOCKS_INL
#undef HEADRACE_NUMBER_BLOCKS_INL
#else
#define HEADRACE_NUMBER_BLOCKS_INL
#endif

#include <hwy/highway.h>

#include <span>

#include "compute/element.hpp"

HWY_BEFORE_NAMESPACE();
namespace headrace::cpu::HWY_NAMESPACE {

// A block of this many numbers stays in the first-level cache.
inline constexpr std::uint32_t kBlock = 1024;

template <typename Number>
HWY_NOINLINE HWY_FLATTEN void load_numbers(Element from, const std::byte* frame, std::size_t first,
                                           std::span<Number> numbers) {
  with_type_for<Number>(from.dtype, [&]<typename T>(T) HWY_ATTR {
    const T* const elements = reinterpret_cast<const T*>(frame) + first;
    Number* HWY_RESTRICT const into = numbers.data();
    const bool marks = from.marks;
    for (std::size_t i = 0, end = numbers.size(); i < end; ++i) decode(elements[i], marks, into[i]);
  });
}

template <typename Number>
HWY_NOINLINE HWY_FLATTEN void store_numbers(std::span<Number> numbers, Element to, std::byte* frame,
                                            std::size_t first) {
  with_type_for<Number>(to.dtype, [&]<typename T>(T) HWY_ATTR {
    T* HWY_RESTRICT const elements = reinterpret_cast<T*>(frame) + first;
    const Number* const from = numbers.data();
    const bool marks = to.marks;
    for (std::size_t i = 0, end = numbers.size(); i < end; ++i) encode(from[i], marks, elements[i]);
  });
}

}  // namespace headrace::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
