#pragma once

#include "arrays/stored_array.hpp"
#include "stages/stage_type.hpp"

namespace headrace {

/// Reads `planes` numbers for each pixel of the request's input. `setting` names one file, or a
/// file for each module, or gives one number for each plane. If the shapes differ, it throws an
/// InputError that names both.
///
/// With `optional_planes`, the result has that many more planes. They are NaN wherever a file lacks
/// them or has only zeros there. Any further planes in a file are ignored.
std::vector<double> read_pixel_constants(const StageRequest& request, const Setting& setting,
                                         std::size_t planes, const ArrayDefaults& defaults,
                                         std::size_t optional_planes = 0);

/// Returns the setting's paths or numbers on one line.
std::string summary_of(const Setting& setting);

/// Returns the values of the setting's `dataset` keys, which its summary leaves out.
std::vector<std::string> datasets_of(const Setting& setting);

/// Returns the items that each name a file, which are none if the setting gives numbers.
std::vector<const Setting*> files_in(const Setting& setting);

}  // namespace headrace
