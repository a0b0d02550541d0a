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

enum class FanOut : std::uint8_t { by_port, by_group, at_random };

/// Chooses a thread for each frame, by the index of its port or group in the filter's list, or else
/// at random. Unless it goes by group, all IP fragments go to the first thread, so that it can
/// reassemble them.
KernelProgram fanout_program(const PacketFilter& filter, FanOut fan_out);

}  // namespace headrace
