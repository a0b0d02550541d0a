#pragma once

#include "tools/bench/options.hpp"

namespace headrace::bench {

/// Throws Error if a frame is wrong or absent. docs/compression.md describes the rows.
void measure_compress(const Options& options);

}  // namespace headrace::bench
