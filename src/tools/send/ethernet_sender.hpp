#pragma once

#include <sys/socket.h>

#include <optional>
#include <vector>

#include "source/ethernet/packet_socket.hpp"
#include "source/packet/packet_selector.hpp"
#include "tools/send/sender.hpp"

namespace headrace {

/// Sends raw Ethernet frames, with headers that match an `ethernet` source's filter.
class EthernetSender final : public Sender {
 public:
  struct Route {
    std::string interface;
    PacketFilter filter;
    /// The destination. The default is the multicast group's address, or else the interface's own,
    /// which a switch does not forward.
    std::optional<Mac> mac;

    /// The usual destination IP address, with port 0.
    [[nodiscard]] Address destination() const;
  };

  EthernetSender(const Route& route, const Address& destination);

  void send(const Outgoing& datagram) override;
  void flush() override;

 private:
  void add_ip_and_udp(const Route& route, const Address& destination);
  void fill_lengths_and_checksum(std::span<std::byte> frame) const;

  Link link_;
  FileDescriptor socket_;
  std::vector<std::byte> headers_;
  std::size_t network_offset_ = 0;
  bool is_udp_;
  bool is_v6_ = false;
  std::vector<std::byte> frames_;
  std::vector<iovec> parts_;
  std::vector<mmsghdr> messages_;
};

}  // namespace headrace
