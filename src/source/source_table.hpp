#pragma once

#include <filesystem>

#include "config/config.hpp"
#include "yaml/setting.hpp"

namespace headrace {

/// Reads the `source` section into a config whose layout is known. Paths start from `folder`.
void read_source(const Setting& source, const std::filesystem::path& folder, Config& config);

}  // namespace headrace
