#pragma once

#include <array>
#include <cstdint>
#include <string>

#include "core/file_descriptor.hpp"

namespace headrace {

using Mac = std::array<std::uint8_t, 6>;

/// Throws InputError.
Mac parse_mac(std::string_view text);

/// An Ethernet interface that is up.
struct Link {
  /// Throws InputError, with the fix, if the interface is missing, down or not Ethernet.
  explicit Link(std::string interface);

  std::string name;
  unsigned index = 0;
  unsigned mtu = 0;
  Mac mac{};
};

/// Makes an AF_PACKET socket that receives nothing yet. Without CAP_NET_RAW, it throws InputError
/// with the command that grants it.
FileDescriptor make_packet_socket();
/// The protocol is an EtherType, ETH_P_ALL, or 0 to receive nothing.
void bind_to_link(const FileDescriptor& socket, const Link& link, std::uint16_t protocol);
/// It lasts for as long as this packet socket is open.
void make_promiscuous(const FileDescriptor& socket, const Link& link);

}  // namespace headrace
