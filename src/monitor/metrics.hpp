#pragma once

#include <string>

#include "report/report.hpp"

namespace headrace {

/// Formats a report in Prometheus's text format. `assembly` holds the times from each frame's first
/// packet until it was published.
std::string metrics_of(const Report& report, const Histogram& assembly);

}  // namespace headrace
