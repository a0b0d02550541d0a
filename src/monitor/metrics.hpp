#pragma once

#include <string>

#include "report/report.hpp"

namespace headrace {

/// In Prometheus's text format. `assembly` is from each frame's first packet to its publishing.
std::string metrics_of(const Report& report, const Histogram& assembly);

}  // namespace headrace
