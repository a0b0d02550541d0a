#pragma once

#include "arrays/stored_array.hpp"
#include "stages/stage_type.hpp"

namespace headrace {

/// Reads `planes` numbers for each pixel of the request's input. `setting` names one file, or a
/// file for each of the modules that are stacked in a frame, or gives one number for each plane.
/// Extra planes in a file are ignored. If the shapes differ, it throws an InputError that names
/// both.
std::vector<double> read_pixel_constants(const StageRequest& request, const Setting& setting,
                                         std::size_t planes, const ArrayDefaults& defaults);

/// Returns the setting's paths or numbers on one line.
std::string summary_of(const Setting& setting);

}  // namespace headrace
