// What `headrace pedestal` says of its result.
#pragma once

#include <string>

#include "tools/pedestal/pedestal.hpp"

namespace headrace::pedestal {

/// Throws InputError if no pixel could be calibrated, and warns of lesser shortcomings.
void judge(const Pedestal& pedestal);

std::string as_text(const Pedestal& pedestal);
std::string as_json(const Pedestal& pedestal, const Darks& darks, const MaskRules& rules);

}  // namespace headrace::pedestal
