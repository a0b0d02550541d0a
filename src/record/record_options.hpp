#pragma once

#include <cstdint>
#include <filesystem>
#include <string>

#include "yaml/setting.hpp"

namespace headrace {

/// The `record` section of a pipeline file, which applies to every file that the relay writes.
struct RecordOptions {
  /// Paths are relative to `folder`. Throws InputError.
  static RecordOptions read(const Setting& record, const std::filesystem::path& folder);

  /// A JSON object.
  std::string metadata = "{}";
};

}  // namespace headrace
