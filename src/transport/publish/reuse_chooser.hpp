#pragma once

#include <algorithm>
#include <cstdint>

#include "core/clock.hpp"
#include "core/units.hpp"
#include "memory/frame_pool.hpp"

namespace headrace {

/// Chooses which free range of a host pool a producer gets, by how fast it has filled each kind.
///
/// A range that a consumer has just read is still in that consumer's cache. If the producer's core
/// shares the cache, writing the range is twice as fast as writing to main memory. If it does not,
/// writing is less than half as fast, as each line must first be taken from the other cache. Which
/// holds changes whenever a scheduler or a hypervisor moves a thread, so it has to be measured.
class ReuseChooser {
 public:
  /// Smaller slots always get the lowest range. They take too little time to be timed, and would
  /// fragment the pool if they were spread over it.
  static constexpr std::uint64_t kSmallestSlot = 64 * kKiB;

  [[nodiscard]] Reuse next() const {
    const bool in_turn_is_faster = in_turn_ > 0 && in_turn_ * kMargin < lowest_;
    const bool trial = progress_ % kPeriod / kTrial == 1;
    return in_turn_is_faster != trial ? Reuse::in_turn : Reuse::lowest;
  }

  /// `filling` is the time from borrowing the slot to publishing it.
  void record(Reuse reuse, std::uint64_t bytes, Duration filling) {
    const std::uint64_t weight = std::min(bytes, kTrial / 8);
    progress_ += weight;
    double& average = reuse == Reuse::in_turn ? in_turn_ : lowest_;
    const double cost = in_seconds(filling) / static_cast<double>(bytes);
    if (average <= 0) average = cost;
    // A thread that was preempted says nothing about the memory, so one slot has a limited effect.
    average += (std::min(cost, kLargestRise * average) - average) * static_cast<double>(weight) /
               (kTrial / 2.0);
  }

 private:
  // The slower kind is tried for kTrial bytes out of every kPeriod.
  static constexpr std::uint64_t kTrial = 16 * kMiB;
  static constexpr std::uint64_t kPeriod = kGiB;
  static constexpr double kMargin = 1.05;
  static constexpr double kLargestRise = 1.5;

  std::uint64_t progress_ = 0;
  // Moving averages in seconds for each byte, or 0 before the first slot.
  double lowest_ = 0;
  double in_turn_ = 0;
};

}  // namespace headrace
