#pragma once

#include <filesystem>

#include "source/daqiri/daqiri_queue.hpp"
#include "yaml/setting.hpp"

namespace headrace {

/// Reads `config`, `interface` and `queues`, and has DAQIRI read its own file.
DaqiriSource read_daqiri(const Setting& source, const std::filesystem::path& folder);

}  // namespace headrace
