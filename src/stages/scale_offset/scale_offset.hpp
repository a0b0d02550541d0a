#pragma once

#include "compute/transform.hpp"
#include "headrace/types.hpp"

namespace headrace {

/// Rebuilds a relay's Transform from the stages that it announces, so that a consumer can predict
/// the test pattern. Throws InputError if no Transform does what those stages do.
Transform announced_transform(const StreamInfo& stream, bool big_endian);

}  // namespace headrace
