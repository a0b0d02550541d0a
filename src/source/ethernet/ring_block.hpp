#pragma once

#include <vector>

#include "core/bytes.hpp"
#include "source/nic_clock.hpp"
#include "source/packet/packet_queue.hpp"

namespace headrace {

/// The entries of a block that hold no packet.
struct BadEntries {
  /// The kernel took the entry, and then dropped the packet because the offload header cannot
  /// describe it. Before Linux 6.2, that is the fate of all merged UDP. The entry still has the
  /// bytes of the ring's last round.
  std::size_t unfilled = 0;
  /// The entry does not lie within its block, or follows one that does not.
  std::size_t out_of_bounds = 0;
};

/// What is needed to read the NIC's stamps in a block.
struct RingStamps {
  NicClock& clock;
  ArrivalBounds bounds;
  /// Whether every entry should have one.
  bool expected = true;
  /// Set if a stamp was not believed. Its packet gets the earliest time that is possible.
  bool any_wrong = false;
};

/// Appends the packets of a block of a TPACKET_V3 ring. It reads nothing outside the block.
BadEntries read_ring_block(Bytes block, bool has_offload_header, std::vector<QueuedPacket>& packets,
                           RingStamps* stamps = nullptr);

}  // namespace headrace
