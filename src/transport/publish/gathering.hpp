#pragma once

#include <cstdint>

#include "core/clock.hpp"

namespace headrace {

/// Tells when the hub should let batches and releases gather, instead of waking for each. That is
/// when there are no spare cores, and the stream is so fast that writing and reading it keeps two
/// cores busy. Waking for each batch would then take a tenth of their time.
class Gathering {
 public:
  /// The hub sleeps this long. What a producer writes meanwhile must fit in the level-3 cache, or
  /// both it and its consumer slow to the speed of main memory.
  static constexpr Duration kSleep = 200us;
  static constexpr Duration kMeasuredOver = 1ms;

  /// `may` is whether the frames are in host memory on a machine without spare cores.
  explicit Gathering(bool may) : may_(may) {}

  void count_batch(std::uint64_t bytes) {
    ++batches_;
    bytes_ += bytes;
  }

  bool pays(Time time) {
    if (const Duration span = time - since_; may_ && span >= kMeasuredOver) {
      const double periods = in_seconds(span) / in_seconds(kMeasuredOver);
      fast_ = static_cast<double>(batches_) >= kFewestBatches * periods &&
              static_cast<double>(bytes_) >= kLowestBytesPerSecond * in_seconds(span);
      batches_ = bytes_ = 0;
      since_ = time;
    }
    return fast_;
  }

 private:
  static constexpr double kLowestBytesPerSecond = 6e9;
  // A producer that waits for an answer to each batch never has this many in one period.
  static constexpr double kFewestBatches = 3;

  bool may_;
  bool fast_ = false;
  Time since_;
  std::uint64_t batches_ = 0;
  std::uint64_t bytes_ = 0;
};

}  // namespace headrace
