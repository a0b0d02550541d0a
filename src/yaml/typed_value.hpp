#pragma once

#include <cstdint>
#include <nlohmann/json_fwd.hpp>

#include "yaml/setting.hpp"

namespace headrace {

/// What happens to an infinity or NaN, which JSON lacks. One that is tagged becomes `{"": "inf"}`,
/// `{"": "-inf"}` or `{"": "nan"}`.
enum class NonFinite : std::uint8_t { tagged, refused };

/// Gives a setting's values the types of YAML's core schema.
nlohmann::ordered_json typed_value(const Setting& setting, NonFinite non_finite);

}  // namespace headrace
