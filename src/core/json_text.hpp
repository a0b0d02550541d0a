#pragma once

#include <string>

namespace headrace {

/// Serialises JSON, replacing invalid UTF-8. Names of files and peers may contain any bytes, for
/// which a plain `dump` would throw.
template <typename Json>
std::string json_text(const Json& json, int indent = -1) {
  return json.dump(indent, ' ', false, Json::error_handler_t::replace);
}

}  // namespace headrace
