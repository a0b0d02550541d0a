// Classic BPF programs for packet sockets.
#pragma once

#include <linux/filter.h>

#include <cstdint>
#include <vector>

#include "source/packet/packet_selector.hpp"

namespace headrace {

using KernelProgram = std::vector<sock_filter>;

/// Keeps the incoming frames of the filter's ports or EtherType. IP's pieces show no port, so all
/// are kept. A Sieve applies the rest of the filter.
KernelProgram filter_program(const PacketFilter& filter);

/// Chooses a thread for each frame: by its port's place in the filter's list, or else at random.
/// Pieces all go to the first, where they can be joined.
KernelProgram fanout_program(const PacketFilter& filter, bool by_port);

}  // namespace headrace
