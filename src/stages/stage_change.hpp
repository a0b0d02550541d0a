#pragma once

#include <string>

#include "stages/chain.hpp"

namespace headrace {

/// Returns the chain with new values for one stage, after reading the files that the stage names.
/// `keys` is a JSON object, and `locate` finds the files that it names. The frames keep their type,
/// so a ChainRunner of the old chain can take the new stage's step. Throws InputError.
Chain change_stage(Chain chain, std::size_t index, const std::string& keys, Setting::Locate locate);

}  // namespace headrace
