// How sharing by id copes with ids that do not rise by 1. docs/delivery.md gives the rules.
#pragma once

#include <algorithm>
#include <cstdint>
#include <numeric>

namespace headrace {

/// The step of ids that have no fixed one, such as timestamps.
inline constexpr std::uint64_t kUnevenStep = 0;

/// Returns a number whose remainder is the frame's shard. It depends on nothing that a relay has
/// seen before, so relays agree on it whenever they started and whatever they lost.
inline std::uint64_t shard_key(std::uint64_t id, std::uint64_t step, std::uint64_t run) {
  if (step != kUnevenStep) return id / step / run;
  // Timestamps tend to share factors with the number of shards. SplitMix64's finaliser hides those.
  std::uint64_t key = id / run;
  key = (key ^ key >> 30U) * 0xbf58476d1ce4e5b9U;
  key = (key ^ key >> 27U) * 0x94d049bb133111ebU;
  return key ^ key >> 31U;
}

/// Infers the step of a stream that does not declare one. It is the smallest difference between
/// consecutive ids if that divides all the others, which are then gaps. Otherwise it is uneven.
class StepFinder {
 public:
  /// `difference` must be above 0.
  void add(std::uint64_t difference) {
    smallest_ = divisor_ == 0 ? difference : std::min(smallest_, difference);
    divisor_ = std::gcd(divisor_, difference);
    step_ = smallest_ == divisor_ ? divisor_ : kUnevenStep;
  }
  /// Forgets the differences so far. The step stays until there is a new one.
  void restart() { divisor_ = 0; }
  [[nodiscard]] std::uint64_t step() const { return step_; }

 private:
  std::uint64_t smallest_ = 0;
  std::uint64_t divisor_ = 0;
  std::uint64_t step_ = 1;
};

}  // namespace headrace
