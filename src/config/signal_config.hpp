#pragma once

#include <filesystem>
#include <functional>

#include "pattern/signal.hpp"
#include "yaml/setting.hpp"

namespace headrace {

/// Checks the keys of `test_pattern.signal`. The result makes it, little-endian, and reads any
/// file; `setting` must still be there then.
std::function<Signal()> read_signal(const Setting& setting, const ArrayType& frame,
                                    const std::filesystem::path& folder);

}  // namespace headrace
