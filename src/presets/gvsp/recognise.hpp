// How `headrace inspect` recognises GigE Vision.
#pragma once

#include <optional>

#include "presets/guess.hpp"
#include "presets/sample.hpp"

namespace headrace::gvsp {

std::optional<Guess> recognise(const Samples& samples);

}  // namespace headrace::gvsp
