#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "source/ethernet/kernel_filter.hpp"
#include "source/packet/packet_queue.hpp"
#include "source/packet/raw_options.hpp"

namespace headrace {

struct EthernetOptions : RawOptions {
  bool nic_stamps = false;

  [[nodiscard]] FanOut fan_out() const {
    if (filter.ports.size() >= threads) return FanOut::by_port;
    return filter.groups.size() >= threads ? FanOut::by_group : FanOut::at_random;
  }
};

/// Makes an AF_PACKET ring for each thread. With a GPU, it tries to pin the rings, so that the
/// GPU can read them. Throws InputError if the interface cannot be used.
std::vector<std::unique_ptr<PacketQueue>> make_ethernet_queues(const EthernetOptions& source,
                                                               std::size_t ring_bytes,
                                                               std::optional<int> gpu);

}  // namespace headrace
