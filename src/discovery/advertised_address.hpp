// The address that a relay or a publisher gives to those who look for it.
#pragma once

#include <optional>
#include <string_view>

#include "discovery/host_port.hpp"

namespace headrace {

namespace ucx {
class Context;
}

/// Reads the user's `HOST` or `HOST:PORT`. The port is 0 if there is none. Throws InputError.
HostPort parse_advertised(std::string_view text);

/// Returns `chosen` if it is set, with the listener's port unless it has one. Otherwise it returns
/// `listening`, with one of this machine's addresses in place of "any interface". That address is
/// the first of an interface that `context` uses, preferably the one with the default route.
HostPort advertised_address(const Address& listening, const ucx::Context& context,
                            const std::optional<HostPort>& chosen);

}  // namespace headrace
