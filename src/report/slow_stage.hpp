#pragma once

#include <optional>
#include <string>

#include "report/report.hpp"

namespace headrace {

/// The stage that took the most time, in a chain that limits the stream.
struct SlowStage {
  /// Says that the stage is too slow, and what to do about it.
  [[nodiscard]] std::string fix() const;

  std::string name;
  /// The part of the time for which it was busy, from 0 to 1.
  double share = 0;
};

/// Returns the busiest stage since `earlier`, if the stages together were busy nearly all the time.
/// If the relay has dropped packets meanwhile, half the time is enough.
std::optional<SlowStage> find_slow_stage(const Report& report, const Report& earlier);
/// The same over the whole run, if that was long enough to tell.
std::optional<SlowStage> find_slow_stage(const Report& report);

}  // namespace headrace
