// Decides who may send commands. docs/control.md gives the reasons for each rule.
#pragma once

#include <optional>
#include <string>

#include "monitor/http_message.hpp"

namespace headrace {

/// Returns the refusal of a request that lacks the token, or that a web page could have sent.
/// `token` is empty if none is needed.
std::optional<HttpAnswer> guard_request(const HttpRequest& request, const std::string& token);

}  // namespace headrace
