#pragma once

#include <map>
#include <memory>
#include <string>
#include <vector>

#include "headrace/stage.h"
#include "stages/stage_type.hpp"

namespace headrace {

/// A user's stage with its setup, and the strings that the setup points to.
struct PlannedPlugin {
  using Options = std::map<std::string, std::string>;

  PlannedPlugin(const StageRequest& request, const headrace_stage& given,
                std::shared_ptr<const void> keeper, Options given_options);
  PlannedPlugin(PlannedPlugin&&) = delete;

  [[nodiscard]] bool has(std::uint32_t flag) const { return (stage.flags & flag) != 0; }

  std::shared_ptr<const void> owner;
  headrace_stage stage;
  std::string location;
  std::string folder;
  std::vector<std::string> fields;
  Options options;
  std::vector<const char*> values;
  std::vector<const char*> field_names;
  headrace_type input_type{};
  headrace_setup setup{};
};

/// These call the plugin's `open`. The last copy of the step calls its `close`.
Step open_plugin(std::shared_ptr<const PlannedPlugin> plugin, const StageContext& context);
ResultStep open_result_plugin(std::shared_ptr<const PlannedPlugin> plugin,
                              const StageContext& context);

}  // namespace headrace
