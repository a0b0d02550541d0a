// Reads the keys that several sources share for selecting packets. The functions throw InputError.
#pragma once

#include <optional>

#include "source/packet/packet_selector.hpp"
#include "yaml/setting.hpp"

namespace headrace {

/// Reads `from`.
std::optional<Address> read_sender(const Setting& source);
/// Reads `port`, `from`, `group`, `vlan` and `ethertype`.
PacketFilter read_filter(const Setting& source);

}  // namespace headrace
