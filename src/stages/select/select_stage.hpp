// What `veto` and `sparsify` share.
#pragma once

#include "stages/select/selection.hpp"
#include "stages/stage_type.hpp"

namespace headrace {

/// Reads `threshold`. Throws InputError if no value could pass it, or if lost pixels would.
Selection read_selection(const StageRequest& request);

/// The step counts the values that pass, and vetoes frames with fewer than `min_count`. With
/// `gathers`, it also writes the kept frames in a SparseLayout.
Opener make_select_opener(const Selection& selection, std::uint32_t min_count, bool gathers);

}  // namespace headrace
