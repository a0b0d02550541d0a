#pragma once

#include <filesystem>
#include <functional>

#include "pattern/signal.hpp"
#include "yaml/setting.hpp"

namespace headrace {

/// Checks the keys of `test_pattern.signal`, and returns a function that makes the signal, in
/// little-endian order. Only that function reads any file, and `setting` must outlive it.
std::function<Signal()> read_signal(const Setting& setting, const ArrayType& frame,
                                    const std::filesystem::path& folder);

}  // namespace headrace
