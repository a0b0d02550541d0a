#pragma once

#include <vector>

#include "presets/guess.hpp"
#include "presets/sample.hpp"

namespace headrace::inspect {

/// Returns layouts that explain how the bytes change from packet to packet. There is at least one,
/// unless every packet is empty.
std::vector<Guess> infer_layouts(const Samples& samples);

}  // namespace headrace::inspect
