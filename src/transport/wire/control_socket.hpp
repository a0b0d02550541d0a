// The plain TCP connection on which a consumer is admitted. UCX aborts on some malformed connection
// requests and never closes silent ones, so only an admitted peer may reach UCX.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "core/address.hpp"
#include "core/file_descriptor.hpp"
#include "transport/wire/protocol.hpp"

namespace headrace {

/// Carries the handshake's messages. No call blocks, and a peer's faults are reported by `failure`
/// instead of being thrown.
class ControlSocket {
 public:
  static ControlSocket to(const Address& relay);
  ControlSocket(FileDescriptor socket, const Address& peer)
      : socket_(std::move(socket)), peer_(peer) {}

  void send(const protocol::Message& message);
  /// Returns the next message once all of its bytes have arrived.
  std::optional<protocol::Message> receive();

  [[nodiscard]] int fd() const { return socket_.get(); }
  [[nodiscard]] const Address& peer() const { return peer_; }
  [[nodiscard]] Address local() const;
  [[nodiscard]] const std::optional<std::string>& failure() const { return failure_; }

 private:
  bool read_up_to(std::size_t size);

  FileDescriptor socket_;
  Address peer_;
  std::vector<std::byte> received_;
  std::optional<std::string> failure_;
};

class ControlListener {
 public:
  /// Throws InputError if the address cannot be bound.
  explicit ControlListener(const Address& address);

  /// The bound address. If port 0 was asked for, it has the port that the kernel chose.
  [[nodiscard]] const Address& address() const { return address_; }
  [[nodiscard]] int fd() const { return socket_.get(); }
  /// Returns nothing if no peer is waiting. Throws Error if the process has no descriptor left.
  std::optional<ControlSocket> accept();

 private:
  FileDescriptor socket_;
  Address address_;
};

}  // namespace headrace
