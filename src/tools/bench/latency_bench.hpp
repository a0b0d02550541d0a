#pragma once

#include <string>
#include <string_view>

#include "tools/bench/options.hpp"

namespace headrace::bench {

/// Throws Error if a frame is wrong. docs/performance.md describes the rows.
void measure_latencies(const Options& options);

/// The receiving process of those rows. `receiver` names its kind, as `measure_latencies` does when
/// it starts the process. Returns when each frame or datagram arrived, one time on each line.
std::string time_arrivals(std::string_view receiver, const std::string& address, MemoryKind memory);

}  // namespace headrace::bench
