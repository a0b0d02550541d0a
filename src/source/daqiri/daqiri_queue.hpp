#pragma once

#include <filesystem>
#include <memory>
#include <optional>
#include <vector>

#include "source/daqiri/daqiri_driver.hpp"
#include "source/packet/packet_selector.hpp"

namespace headrace {

struct DaqiriOptions {
  std::filesystem::path file;
  /// Each interface lists only the queues that are to be read.
  std::vector<DaqiriDriver::Interface> interfaces;
  /// Whether DAQIRI uses its socket engine, which gives UDP payloads instead of Ethernet frames.
  bool sockets = false;
  PacketFilter filter;
  /// All of DAQIRI's file, with the queues that are not to be read.
  DaqiriDriver::Setup setup{};
  /// Whether the NIC's clock is said to show the time of day.
  bool trusts_nic_clock = false;

  [[nodiscard]] std::uint32_t queue_count() const;
  /// How many of a raw queue's buffers the relay may hold, so that the NIC still has enough.
  [[nodiscard]] std::size_t buffers_to_hold(const DaqiriDriver::Queue& queue) const;
  /// These two functions apply to the socket engine, which silently truncates longer datagrams.
  [[nodiscard]] static Address address_of(const DaqiriDriver::Interface& interface);
  [[nodiscard]] static std::size_t longest_datagram(const DaqiriDriver::Interface& interface);
};

/// DAQIRI starts when the first queue opens, and stops when all queues and loans are destroyed.
std::vector<std::unique_ptr<PacketQueue>> make_daqiri_queues(const DaqiriOptions& source);

}  // namespace headrace
