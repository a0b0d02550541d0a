#pragma once

#include <memory>
#include <vector>

#include "source/packet/packet_queue.hpp"
#include "source/xdp/xdp_options.hpp"

namespace headrace {

/// Makes a queue for each thread, with this much packet memory. A GPU can read it if it is
/// `pinned`. Throws InputError if the interface cannot be used.
std::vector<std::unique_ptr<PacketQueue>> make_xdp_queues(const XdpOptions& options,
                                                          MemoryKind memory, std::size_t bytes);

}  // namespace headrace
