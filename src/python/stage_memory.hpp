// The memory, copies and CUDA stream of a Python stage. Addresses and streams are plain numbers, as
// they are in the frameworks.
#pragma once

#include "python/bindings.hpp"

namespace headrace::python {

void bind_stage_memory(nb::module_& module);

}  // namespace headrace::python
