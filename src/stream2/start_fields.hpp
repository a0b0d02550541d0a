// The fields of a start message that describe the detector and the experiment.
#pragma once

#include <nlohmann/json_fwd.hpp>
#include <optional>
#include <string_view>
#include <vector>

namespace headrace::stream2 {

std::vector<std::string_view> start_field_names();

/// Returns the value with the types that the format gives this field, since DECTRIS's own parser
/// refuses a message with an integer for a float. Returns nothing if it does not suit the field, or
/// there is no such field.
std::optional<nlohmann::json> as_start_field(std::string_view name, const nlohmann::json& value);

}  // namespace headrace::stream2
