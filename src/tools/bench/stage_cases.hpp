// The rows of `headrace bench stages`.
#pragma once

#include <string>
#include <vector>

#include "pattern/signal.hpp"
#include "stages/stage.hpp"

namespace headrace::bench {

struct StageCase {
  const char* name;
  FrameType input;
  std::string stages;
  Spots signal;
  /// The text of the file `detector`, if a stage reads that.
  std::string detector{};
};

std::vector<StageCase> stage_cases();

}  // namespace headrace::bench
