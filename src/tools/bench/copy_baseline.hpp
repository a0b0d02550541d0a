#pragma once

#include "tools/bench/options.hpp"

namespace headrace::bench {

/// Measures a plain copy of a buffer that is too large for the cache, in chunks as large as the
/// relay's. The GPU makes it if either end is device memory, and one core does otherwise.
Measurement copy_baseline(MemoryKind from, MemoryKind to, const Options& options);

}  // namespace headrace::bench
