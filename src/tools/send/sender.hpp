#pragma once

#include "core/bytes.hpp"

namespace headrace {

/// A datagram in three parts: a head that the sender copies, a body that it may send without
/// copying, and a padding of zeros.
struct Outgoing {
  Bytes head;
  Bytes body;
  std::size_t zeros = 0;

  [[nodiscard]] std::size_t size() const { return head.size() + body.size() + zeros; }
};

/// Sends datagrams to one destination, and batches many into each system call.
class Sender {
 public:
  virtual ~Sender() = default;

  /// The body must stay valid until the next `flush`.
  virtual void send(const Outgoing& datagram) = 0;
  virtual void flush() = 0;
};

}  // namespace headrace
