#pragma once

#include "arrays/stored_array.hpp"
#include "stages/stage_type.hpp"

namespace headrace {

/// A number for each pixel of the request's input, in each of `planes`. `setting` names a file, or
/// a file for each of the modules that are stacked in a frame; or it gives a number for each
/// plane. Files may have more planes. Throws InputError naming both shapes.
std::vector<double> read_pixel_constants(const StageRequest& request, const Setting& setting,
                                         std::size_t planes, const ArrayDefaults& defaults);

/// What was written there, on one line.
std::string summary_of(const Setting& setting);

}  // namespace headrace
