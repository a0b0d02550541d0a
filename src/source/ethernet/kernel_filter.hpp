// Classic BPF programs for packet sockets.
#pragma once

#include <linux/filter.h>

#include <cstdint>
#include <vector>

#include "source/packet/packet_selector.hpp"

namespace headrace {

using KernelProgram = std::vector<sock_filter>;

/// Accepts the incoming frames that have the filter's ports or EtherType. It accepts all IP
/// fragments, since most of them show no port. A PacketSelector applies the rest of the filter.
KernelProgram filter_program(const PacketFilter& filter);

/// Chooses a thread for each frame, by the index of its port in the filter's list, or else at
/// random. All IP fragments go to the first thread, so that it can reassemble them.
KernelProgram fanout_program(const PacketFilter& filter, bool by_port);

}  // namespace headrace
