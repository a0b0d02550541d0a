#pragma once

#include "bench/result.hpp"

namespace headrace::bench {

/// Each stage alone on large batches, beside a copy that reads and writes as many bytes; then
/// chains, beside the same stages unfused. Throws Error if any output is wrong.
void measure_stages(const Options& options, const Sink& sink);

}  // namespace headrace::bench
