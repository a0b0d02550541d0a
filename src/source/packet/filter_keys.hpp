// Reads the keys that several sources share for selecting and stamping packets. The functions throw
// InputError.
#pragma once

#include <span>
#include <vector>

#include "source/packet/raw_options.hpp"
#include "yaml/setting.hpp"

namespace headrace {

inline constexpr std::size_t kMaxListedSenders = 64;

enum class WithPorts : bool { no, yes };

/// Reads an address, a range or a list of those.
std::vector<Address> read_addresses(const Setting& list, WithPorts ports,
                                    std::size_t max_addresses);
/// Reads `from`, which must have a sender for each multicast group among the destinations.
std::vector<Address> read_senders(const Setting& source, std::span<const Address> destinations);
/// Reads `timestamps`, and returns whether it asks for the NIC's clock.
bool reads_nic_clock(const Setting& source);
/// Reads `port`, `from`, `group`, `vlan` and `ethertype`.
PacketFilter read_filter(const Setting& source);
/// Reads those keys, `interface` and `promiscuous`. Each source has its own rules for `threads`.
RawOptions read_raw_options(const Setting& source);

}  // namespace headrace
