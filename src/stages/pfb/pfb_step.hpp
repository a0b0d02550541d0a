#pragma once

#include <span>

#include "stages/pfb/filter_bank.hpp"
#include "stages/step.hpp"

namespace headrace {

/// Loads the filter bank's constants, and returns its step. `sizes` has all but the pointers.
ResultStep open_filter_bank(const FilterBank& sizes, std::span<const float> weights,
                            std::uint64_t id_step, const StageContext& context);

}  // namespace headrace
