#include "compute/cpu/apply.hpp"

#include <algorithm>

// Highway compiles this file once for each of these instruction sets.
#define HWY_DISABLED_TARGETS (~(HWY_AVX3 | HWY_AVX2 | HWY_BASELINE_TARGETS))
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "compute/cpu/apply.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace headrace::HWY_NAMESPACE {
namespace {

template <typename T, typename Function>
HWY_FLATTEN void each_element(const std::byte* from, std::byte* to, std::size_t bytes,
                              Function function) {
  for (std::size_t at = 0; at < bytes; at += sizeof(T)) {
    T element;
    std::memcpy(&element, from + at, sizeof element);
    element = function(element);
    std::memcpy(to + at, &element, sizeof element);
  }
}

/// Unlike `swap_bytes`, this is in a form that the compiler vectorises.
template <typename T>
void swap_elements(const std::byte* from, std::byte* to, std::size_t bytes) {
  if constexpr (sizeof(T) == 2) {
    each_element<std::uint16_t>(from, to, bytes, [](auto x) { return __builtin_bswap16(x); });
  } else if constexpr (sizeof(T) == 4) {
    each_element<std::uint32_t>(from, to, bytes, [](auto x) { return __builtin_bswap32(x); });
  } else if constexpr (sizeof(T) == 8) {
    each_element<std::uint64_t>(from, to, bytes, [](auto x) { return __builtin_bswap64(x); });
  }
}

/// Scales as many whole vectors as fit, and returns their size in bytes. A CPU without fused
/// multiply-add scales none here, because its results would differ from the GPU's in the last bit.
template <typename T>
std::size_t scale_vectors([[maybe_unused]] ScaleOffset step, [[maybe_unused]] const std::byte* from,
                          [[maybe_unused]] std::byte* to, [[maybe_unused]] std::size_t bytes) {
  std::size_t at = 0;
#if HWY_NATIVE_FMA || HWY_TARGET == HWY_AVX2 || HWY_TARGET == HWY_AVX3
  namespace hn = hwy::HWY_NAMESPACE;
  if constexpr (sizeof(T) <= 2 || std::is_same_v<T, float>) {
    const hn::ScalableTag<float> floats;
    const hn::Rebind<T, decltype(floats)> elements;
    const hn::Repartition<std::uint8_t, decltype(elements)> raw;
    const auto scale = hn::Set(floats, step.scale);
    const auto offset = hn::Set(floats, step.offset);
    const std::size_t stride = hn::Lanes(raw);
    for (; at + stride <= bytes; at += stride) {
      auto lanes =
          hn::BitCast(elements, hn::LoadU(raw, reinterpret_cast<const std::uint8_t*>(from + at)));
      if constexpr (std::is_same_v<T, float>) {
        const hn::RebindToUnsigned<decltype(floats)> bits;
        lanes = hn::MulAdd(scale, lanes, offset);
        lanes = hn::IfThenElse(hn::IsNaN(lanes), hn::BitCast(floats, hn::Set(bits, kCanonicalNan)),
                               lanes);
      } else {
        const hn::RebindToSigned<decltype(floats)> integers;
        auto result =
            hn::MulAdd(scale, hn::ConvertTo(floats, hn::PromoteTo(integers, lanes)), offset);
        // Both conversions saturate, which is the clamping.
        lanes = hn::DemoteTo(elements, hn::NearestInt(result));
      }
      hn::StoreU(hn::BitCast(raw, lanes), raw, reinterpret_cast<std::uint8_t*>(to + at));
    }
  }
#endif
  return at;
}

template <typename T>
void apply_typed(const Transform& transform, const std::byte* from, std::byte* to,
                 std::size_t bytes) {
  // Each step after the first works on a block that is still in the first-level cache.
  constexpr std::size_t kBlock = 8192;
  for (std::size_t at = 0; at < bytes; at += kBlock) {
    const std::size_t size = std::min(kBlock, bytes - at);
    const std::byte* source = from + at;
    if (transform.swap) {
      swap_elements<T>(source, to + at, size);
      source = to + at;
    }
    for (std::uint32_t i = 0; i < transform.step_count; ++i, source = to + at) {
      const ScaleOffset step = transform.steps[i];
      const std::size_t done = scale_vectors<T>(step, source, to + at, size);
      each_element<T>(source + done, to + at + done, size - done,
                      [step](T element) HWY_ATTR { return scale_offset(element, step); });
    }
  }
}

}  // namespace

void apply_vectorised(const Transform& transform, const std::byte* from, std::byte* to,
                      std::size_t bytes) {
  transform.visit([&](auto type) { apply_typed<decltype(type)>(transform, from, to, bytes); });
}

}  // namespace headrace::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace headrace {

HWY_EXPORT(apply_vectorised);

void apply(const Transform& transform, const std::byte* from, std::byte* to, std::size_t bytes) {
  if (transform.swap || transform.step_count > 0) {
    HWY_DYNAMIC_DISPATCH(apply_vectorised)(transform, from, to, bytes);
  } else if (from != to) {
    std::memcpy(to, from, bytes);
  }
}

}  // namespace headrace
#endif
