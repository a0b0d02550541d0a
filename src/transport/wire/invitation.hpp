// An invitation as a line of text.
#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "transport/wire/protocol.hpp"

namespace headrace {

std::string to_text(const protocol::Invitation& invitation);
/// Nothing for text that is not meant to be one. Throws InputError for one that is damaged.
std::optional<protocol::Invitation> parse_invitation(std::string_view text);

}  // namespace headrace
