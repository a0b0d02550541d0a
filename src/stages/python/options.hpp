#pragma once

#include <nlohmann/json_fwd.hpp>

#include "yaml/setting.hpp"

namespace headrace {

/// Gives a setting's values the types of YAML's core schema. JSON has no infinity or NaN, so such a
/// number becomes `{"": "inf"}`, `{"": "-inf"}` or `{"": "nan"}`.
nlohmann::ordered_json typed_value(const Setting& setting);

}  // namespace headrace
