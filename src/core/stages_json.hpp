#pragma once

#include <string>
#include <vector>

#include "headrace/types.hpp"

namespace headrace {

/// Returns the list of stages as a change has it in its JSON.
std::string stages_as_json(const std::vector<StageInfo>& stages);

}  // namespace headrace
