#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "source/packet/packet_queue.hpp"
#include "source/packet/packet_selector.hpp"

namespace headrace {

struct EthernetOptions {
  std::string interface;
  PacketFilter filter;
  std::uint32_t threads = 1;
  bool promiscuous = true;

  /// If this is false, packets are spread over the threads at random.
  [[nodiscard]] bool fans_out_by_port() const { return filter.ports.size() >= threads; }
};

/// Makes an AF_PACKET ring for each thread. With a GPU, it tries to pin the rings, so that the
/// GPU can read them. Throws InputError if the interface cannot be used.
std::vector<std::unique_ptr<PacketQueue>> make_ethernet_queues(const EthernetOptions& source,
                                                               std::size_t ring_bytes,
                                                               std::optional<int> gpu);

}  // namespace headrace
