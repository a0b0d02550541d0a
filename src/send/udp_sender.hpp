#pragma once

#include <sys/socket.h>

#include <array>
#include <cstdint>
#include <string>
#include <vector>

#include "core/address.hpp"
#include "core/bytes.hpp"
#include "core/file_descriptor.hpp"

namespace headrace {

/// A datagram in three parts: a head that is copied, a body that is not, and zeros.
struct Outgoing {
  Bytes head;
  Bytes body;
  std::size_t zeros = 0;

  [[nodiscard]] std::size_t size() const { return head.size() + body.size() + zeros; }
};

/// Sends to one address, many datagrams to a system call. With `offload`, runs of equal size go
/// as one message that UDP_SEGMENT splits.
class UdpSender {
 public:
  UdpSender(const Address& to, const std::string& interface, bool offload);

  /// The body must stay until the next `flush`.
  void send(const Outgoing& datagram);
  void flush();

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
  void send_unmerged(const Message& message);
  /// Returns how many were sent before one that the route cannot segment.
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
