#pragma once

#include <optional>

#include "presets/guess.hpp"
#include "presets/sample.hpp"

namespace headrace::inspect {

/// Recognises packets of varying size with a running count of their payloads' bytes or samples.
std::optional<Guess> guess_byte_stream(const Samples& packets);

}  // namespace headrace::inspect
