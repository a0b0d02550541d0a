#include <algorithm>
#include <array>

#include "core/thread_pool.hpp"
#include "core/units.hpp"
#include "stages/integrate/accumulation.hpp"

// Highway compiles this file once for each instruction set, and the compiler vectorises the loops.
#define HWY_DISABLED_TARGETS (~(HWY_AVX2 | HWY_BASELINE_TARGETS))
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "stages/integrate/integrate_loops.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace headrace::cpu::HWY_NAMESPACE {

// The subtotals of this many elements stay in the first-level cache.
constexpr std::size_t kSubtotals = 2048;

/// Adds up the elements of one sum from `first` on, as many as there are subtotals.
HWY_FLATTEN void accumulate_block(const Accumulation& call, const Frames& frames, std::size_t sum,
                                  std::size_t first) {
  with_type(call.from.dtype, [&]<typename T>(T) HWY_ATTR {
    const std::size_t length = std::min(kSubtotals, call.elements - first);
    std::array<typename Subtotal<T>::Total, kSubtotals> totals{};
    std::array<std::uint32_t, kSubtotals> counts{};
    const bool marks = call.from.marks;
    for (std::size_t frame = sum * call.frames; frame < (sum + 1) * call.frames; ++frame) {
      const T* const terms =
          reinterpret_cast<const T*>(frames.from) + frame * call.elements + first;
      for (std::size_t i = 0; i < length; ++i)
        Subtotal<T>::add(terms[i], marks, totals[i], counts[i]);
    }
    const auto join = [&]<bool Mean, typename Result>(std::bool_constant<Mean>, Result* to)
                          HWY_ATTR {
                            const Accumulation own = call;
                            for (std::size_t i = 0; i < length; ++i) {
                              Subtotal<T>::template join<Mean>(own, first + i, totals[i], counts[i],
                                                               to[sum * own.elements + first + i]);
                            }
                          };
    if (call.mean) return join(std::true_type(), reinterpret_cast<float*>(frames.to));
    join(std::false_type(), reinterpret_cast<SumOf<T>*>(frames.to));
  });
}

}  // namespace headrace::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace headrace::cpu {

HWY_EXPORT(accumulate_block);

void accumulate(const Accumulation& call, const Frames& frames) {
  using HWY_NAMESPACE::kSubtotals;
  const std::size_t blocks = divide_up<std::size_t>(call.elements, kSubtotals);
  const std::size_t bytes =
      size_of(call.from.dtype) * call.elements * std::max(call.frames, 1U) * call.sums;
  frames.threads->parallel_ranges(blocks * call.sums, bytes, [&](std::size_t at, std::size_t end) {
    for (; at < end; ++at)
      HWY_DYNAMIC_DISPATCH(accumulate_block)(call, frames, at / blocks, at % blocks * kSubtotals);
  });
}

}  // namespace headrace::cpu
#endif
