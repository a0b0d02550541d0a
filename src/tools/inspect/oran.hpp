#pragma once

#include <optional>

#include "presets/guess.hpp"
#include "presets/sample.hpp"

namespace headrace::inspect {

/// Recognises the user plane of O-RAN's fronthaul, over eCPRI. A frame is a slot.
std::optional<Guess> guess_oran(const Samples& samples);

}  // namespace headrace::inspect
