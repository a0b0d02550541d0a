#pragma once

#include <functional>

#include "core/clock.hpp"
#include "headrace/error.hpp"

namespace headrace {

/// Tells a call that blocks to stop waiting, because time is up or its owner is closing.
using GiveUp = std::function<bool()>;

/// Thrown by a wait that the user has ended on purpose, which is no failure.
struct Stopped : Error {
  Stopped() : Error("stopped before the source was reached") {}
};

/// How often such a call asks.
inline constexpr std::chrono::milliseconds kGiveUpPeriod{50};

/// Gives up `timeout` from now, or earlier if `sooner` does.
inline GiveUp give_up_after(Duration timeout, GiveUp sooner) {
  return [deadline = deadline_after(timeout), sooner = std::move(sooner)] {
    return now() >= deadline || sooner();
  };
}

}  // namespace headrace
