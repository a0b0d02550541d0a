#pragma once

#include "core/bytes.hpp"

namespace headrace {

/// A datagram in three parts: a head that is copied, a body that need not be, and zeros.
struct Outgoing {
  Bytes head;
  Bytes body;
  std::size_t zeros = 0;

  [[nodiscard]] std::size_t size() const { return head.size() + body.size() + zeros; }
};

/// Sends to one destination, many datagrams to a system call.
class Sender {
 public:
  virtual ~Sender() = default;

  /// The body must stay until the next `flush`.
  virtual void send(const Outgoing& datagram) = 0;
  virtual void flush() = 0;
};

}  // namespace headrace
