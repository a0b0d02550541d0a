#pragma once

#include <cstddef>
#include <cstring>
#include <map>
#include <string>

#include "headrace/stage.h"

namespace headrace {

/// Copies only the members that the stage's `abi` has, since an older structure is shorter.
inline headrace_stage copy_of_stage(const headrace_stage& stage) {
  headrace_stage copy{};
  std::memcpy(&copy, &stage, stage.abi < 2 ? offsetof(headrace_stage, flush) : sizeof copy);
  return copy;
}

/// The stages that a program has added, by name.
class OwnStages {
 public:
  OwnStages() = default;
  /// The map may come from a program that was built with an older header, so it must not be copied
  /// in any other way.
  OwnStages(const std::map<std::string, headrace_stage>& stages) {
    for (const auto& [name, stage] : stages) stages_.emplace(name, copy_of_stage(stage));
  }

  /// Null if there is no such stage.
  [[nodiscard]] const headrace_stage* find(const std::string& name) const {
    const auto found = stages_.find(name);
    return found == stages_.end() ? nullptr : &found->second;
  }

 private:
  std::map<std::string, headrace_stage> stages_;
};

}  // namespace headrace
