// The plain TCP connection on which a consumer is admitted. UCX aborts on some malformed
// connection requests and keeps silent ones for ever, so strangers never get as far as UCX.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "core/address.hpp"
#include "core/file_descriptor.hpp"
#include "transport/wire/protocol.hpp"

namespace headrace {

/// Nothing here waits, and the peer's faults show in `failure`.
class ControlSocket {
 public:
  static ControlSocket to(const Address& relay);
  ControlSocket(FileDescriptor socket, const Address& peer)
      : socket_(std::move(socket)), peer_(peer) {}

  void send(const protocol::Message& message);
  /// The next message, once it is whole.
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

  /// With the port that was chosen, if 0 was asked for.
  [[nodiscard]] const Address& address() const { return address_; }
  [[nodiscard]] int fd() const { return socket_.get(); }
  /// Nothing if nobody calls. Throws Error if the process has no descriptor left.
  std::optional<ControlSocket> accept();

 private:
  FileDescriptor socket_;
  Address address_;
};

}  // namespace headrace
