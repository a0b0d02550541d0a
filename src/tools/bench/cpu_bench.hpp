// The rows of whole pipelines whose stages run on the CPU.
#pragma once

#include "tools/bench/consumer.hpp"

namespace headrace::bench {

void measure_cpu(const Options& options);
/// The consumer of the case that `options.only` names. Throws Error if a frame is wrong or absent.
Consumption consume_cpu_case(const std::string& address, const Options& options, unsigned threads);

}  // namespace headrace::bench
