#pragma once

#include <algorithm>
#include <optional>

#include "core/clock.hpp"

namespace headrace {

/// Says when a batch goes out although it is not full.
///
/// Frames that come seldom gain nothing from waiting for each other. So a batch goes as soon as the
/// relay has nothing else to do, provided that the last one went at least `spacing` ago. That keeps
/// the batches of a fast stream large.
class BatchTimer {
 public:
  struct Options {
    Duration timeout{};
    /// If it is not set, a batch always waits for the timeout.
    std::optional<Duration> spacing;
  };

  explicit BatchTimer(const Options& options) : options_(options) {}

  void note_begun(Time time) { begun_ = time; }
  void note_sealed(Time time) { sealed_ = time; }

  /// When the batch that is being filled is due.
  [[nodiscard]] Time due(bool idle) const {
    const Time timed_out = begun_ + options_.timeout;
    return idle && options_.spacing ? std::min(timed_out, sealed_ + *options_.spacing) : timed_out;
  }

 private:
  Options options_;
  Time begun_;
  Time sealed_;
};

}  // namespace headrace
