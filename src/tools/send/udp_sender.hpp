#pragma once

#include <sys/socket.h>

#include <array>
#include <cstdint>
#include <string>
#include <vector>

#include "core/address.hpp"
#include "core/bytes.hpp"
#include "core/file_descriptor.hpp"
#include "tools/send/sender.hpp"

namespace headrace {

/// Sends through a UDP socket. With `offload`, consecutive datagrams of equal size are passed to
/// the kernel as one message, which UDP_SEGMENT splits again.
class UdpSender final : public Sender {
 public:
  UdpSender(const Address& to, const std::string& interface, bool offload);

  void send(const Outgoing& datagram) override;
  void flush() override;

 private:
  struct Message {
    std::size_t first_part;
    std::size_t datagrams;
    std::size_t segment;
    std::size_t bytes;
  };
  struct Control {
    alignas(cmsghdr) std::array<char, CMSG_SPACE(sizeof(std::uint16_t))> bytes;
  };

  [[nodiscard]] bool extends_last_message(std::size_t size) const;
  void add_part(Bytes bytes);
  void send_without_offload(const Message& message);
  /// Returns how many messages were sent. It stops at the first that the route cannot segment.
  std::size_t transmit(std::span<mmsghdr> headers);

  Address to_;
  FileDescriptor socket_;
  bool offload_;
  std::vector<std::byte> heads_;
  std::vector<iovec> parts_;
  std::vector<Message> messages_;
  std::vector<mmsghdr> headers_;
  std::vector<Control> controls_;
  bool warned_of_refusal_ = false;
};

}  // namespace headrace
