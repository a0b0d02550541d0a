#pragma once

#include <nlohmann/json.hpp>

#include "headrace/delivery.hpp"

namespace headrace {

/// The report keys `path` and `path_detail`.
inline nlohmann::ordered_json path_keys(const PathInfo& path) {
  nlohmann::ordered_json rails = nlohmann::ordered_json::array();
  for (const Rail& rail : path.rails) {
    rails.push_back(
        {{"transport", rail.transport}, {"device", rail.device}, {"percent", rail.percent}});
  }
  return {{"path", {{"transport", path.transport}, {"zero_copy", path.zero_copy()}}},
          {"path_detail",
           {{"movement", name_of(path.movement)},
            {"protocol", path.protocol},
            {"rails", rails},
            {"why_slow", path.why_slow}}}};
}

}  // namespace headrace
