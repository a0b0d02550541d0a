#pragma once

#include "memory/gpu.hpp"

namespace headrace {

/// Makes the later work of `then` wait for the work that `first` has now. The host does not wait.
void order_streams(CUstream_st* first, CUstream_st* then, gpu::Event& scratch);

}  // namespace headrace
