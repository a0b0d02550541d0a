#pragma once

#include <optional>

#include "presets/guess.hpp"
#include "tools/inspect/write_guess.hpp"

namespace headrace::inspect {

/// Recognises a spinning lidar by its azimuth, in hundredths of a degree. A frame is a turn, and
/// the packets must cover a whole one.
std::optional<Guess> guess_turns(const Selection& selection);
/// Does the same for a Velodyne, whose packets are known.
std::optional<Guess> guess_velodyne(const Selection& selection);

}  // namespace headrace::inspect
