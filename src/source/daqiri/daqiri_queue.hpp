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
  /// With only the queues that are to be read.
  std::vector<DaqiriDriver::Interface> interfaces;
  /// The socket engine, which gives UDP payloads and not Ethernet frames.
  bool sockets = false;
  PacketFilter filter;
  std::size_t max_bursts = 0;

  [[nodiscard]] std::uint32_t queue_count() const;
  /// These two are for the socket engine, which cuts longer datagrams without a word.
  [[nodiscard]] static Address address_of(const DaqiriDriver::Interface& interface);
  [[nodiscard]] static std::size_t longest_datagram(const DaqiriDriver::Interface& interface);
};

/// DAQIRI starts when the first of them opens, and stops when they and their loans are gone.
std::vector<std::unique_ptr<PacketQueue>> make_daqiri_queues(const DaqiriOptions& source);

}  // namespace headrace
