// The arithmetic of `integrate`, which the CPU and the GPU share.
#pragma once

#include <cmath>
#include <cstdint>
#include <type_traits>

#include "stages/bin/binning.hpp"

namespace headrace {

/// Adds `frames` neighbouring frames to a sum. If it both begins and ends that sum, it may do so
/// for several in a row.
struct Accumulation {
  /// With 16-bit integers, that many terms fit a Subtotal.
  static constexpr std::uint32_t kMaxFrames = 65535;

  /// A complex element counts as two.
  Element from;
  std::uint32_t elements = 0;
  bool mean = false;
  /// What earlier calls have added to each element: the sum, in which a double holds any integer
  /// that can arise, and for a mean the number of valid terms.
  double* totals = nullptr;
  std::uint32_t* counts = nullptr;

  std::uint32_t frames = 0;
  std::uint32_t sums = 1;
  /// Whether there were no earlier calls for this sum.
  bool begins = false;
  /// Whether the result goes to the output, rather than to `totals` and `counts`.
  bool ends = false;
  /// Null, or the mask of the elements that these frames lack.
  const std::uint8_t* lost = nullptr;
};

/// The valid terms of one element within one call.
template <typename T>
struct Subtotal {
  using Total = std::conditional_t<std::is_integral_v<T> && sizeof(T) <= 4, SumOf<T>, double>;

  HEADRACE_PORTABLE static void add(T term, bool marks, Total& total, std::uint32_t& count) {
    Total value{};
    bool valid = true;
    if constexpr (std::is_integral_v<T>) {
      value = static_cast<Total>(+term);
      valid = !marks || term != kInvalid<T>;
    } else {
      value = static_cast<std::conditional_t<std::is_class_v<T>, float, T>>(term);
      valid = !std::isnan(value);
    }
    total += valid ? value : Total{};
    count += valid ? 1 : 0;
  }

  /// Joins the subtotal of an element to the earlier ones. If the call ends the sum, it sets
  /// `result`, which is a float for a mean and otherwise a SumOf<T>.
  template <bool Mean, typename Result>
  HEADRACE_PORTABLE static void join(const Accumulation& call, std::size_t element, Total subtotal,
                                     std::uint32_t count, Result& result) {
    auto total = static_cast<double>(subtotal);
    if constexpr (Mean) {
      if (call.lost != nullptr && call.lost[element] != 0) total = count = 0;
      if (!call.begins) count += call.counts[element];
      if (!call.ends) call.counts[element] = count;
    } else if (count != call.frames) {
      total = kNan;
    }
    if (!call.begins) total += call.totals[element];
    if (!call.ends) {
      call.totals[element] = total;
    } else if constexpr (Mean) {
      encode(static_cast<float>(total / count), false, result);
    } else if constexpr (std::is_integral_v<Result>) {
      result = std::isnan(total) ? kInvalid<Result> : static_cast<Result>(total);
    } else {
      result = static_cast<Result>(std::isnan(total) ? kNan : total);
    }
  }
};

namespace cpu {
void accumulate(const Accumulation& call, const Frames& frames);
}
namespace cuda {
void accumulate(const Accumulation& call, const Frames& frames, CUstream_st* stream);
}

}  // namespace headrace
