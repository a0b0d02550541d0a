// What can be told of an xdp source without attaching it, which makes many NICs reset their link.
#pragma once

#include <string>

#include "machine/finding.hpp"
#include "source/ethernet/packet_socket.hpp"
#include "source/xdp/nic_facts.hpp"
#include "source/xdp/xdp_options.hpp"

namespace headrace {

/// Ends a sentence about the interface. It is empty if the driver declares that it can do
/// zero-copy at this MTU, or if the kernel does not say.
std::string why_no_zero_copy(const Link& link, const NicFacts& nic);
/// A command that makes the NIC use only the queues that the source reads.
std::string how_to_steer(const XdpOptions& options);
/// The settings that may cost packets or harm other programs. The relay warns of these too.
doctor::Findings xdp_risks(const XdpOptions& options, const Link& link, const NicFacts& nic);
/// Adds the findings of `headrace doctor`. Throws InputError if the interface cannot be used.
void diagnose_xdp(const XdpOptions& options, doctor::Findings& findings);

}  // namespace headrace
