// Converts an invitation to and from a line of text.
#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "transport/wire/protocol.hpp"

namespace headrace {

std::string to_text(const protocol::Invitation& invitation);
/// Returns nothing if the text does not look like an invitation. Throws InputError for an
/// invitation that is damaged.
std::optional<protocol::Invitation> parse_invitation(std::string_view text);

}  // namespace headrace
