// Checks of `headrace doctor --pipeline` that several sources share.
#pragma once

#include <string>

#include "core/address.hpp"
#include "machine/finding.hpp"
#include "pattern/pattern_packets.hpp"

namespace headrace::doctor {

/// Binds a socket of that type for a moment, without listening. `key` names the address in the
/// file.
void check_address(const char* key, const Address& address, int type, Findings& findings);
/// Warns if the test pattern's packets exceed the MTU. `headers` counts the bytes between
/// Ethernet's header and a datagram. A null pattern or an MTU of 0 is not checked.
void check_mtu(const PatternPackets* pattern, const std::string& interface, unsigned mtu,
               std::size_t headers, Findings& findings);

}  // namespace headrace::doctor
