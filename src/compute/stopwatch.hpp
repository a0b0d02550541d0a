#pragma once

#include <optional>

#include "core/clock.hpp"
#include "core/guarded.hpp"

namespace headrace {

/// Adds up how long the work between each `start` and `stop` keeps a thread busy. One thread does
/// the work, and another may read the total.
class Stopwatch {
 public:
  virtual ~Stopwatch() = default;

  virtual void start() {
    state_.with([](State& state) { state.since = now(); });
  }
  virtual void stop() {
    state_.with([](State& state) { state = {state.total(), std::nullopt}; });
  }
  /// This includes work that has not ended, so that it also shows work that is stuck.
  virtual Duration total() {
    return state_.with([](const State& state) { return state.total(); });
  }

 private:
  struct State {
    [[nodiscard]] Duration total() const { return since ? ended + (now() - *since) : ended; }

    Duration ended{};
    std::optional<Time> since;
  };

  Guarded<State> state_;
};

}  // namespace headrace
