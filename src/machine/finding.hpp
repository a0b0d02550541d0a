#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace headrace::doctor {

enum class Level : std::uint8_t { ok, warning, error };

/// One line of `headrace doctor`. Its id is part of the interface.
struct Finding {
  std::string id;
  Level level;
  std::string message;
  /// A shell command. Only a finding that is `ok` may lack one.
  std::string fix;
};

using Findings = std::vector<Finding>;

}  // namespace headrace::doctor
