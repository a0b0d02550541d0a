// The rows whose packets come from the generator.
#pragma once

#include <string>

#include "config/config.hpp"
#include "tools/bench/options.hpp"

namespace headrace::bench {

/// Runs the pipeline, verifies its frames and reports its rate. The baseline is a plain copy.
void from_memory(const std::string& name, const Config& config, const Options& options,
                 bool has_baseline);

/// The rows of `measure_assemble` for each wire format.
void measure_formats(const Options& options);

}  // namespace headrace::bench
