#pragma once

#include <mutex>
#include <span>
#include <string>

#include "core/address.hpp"
#include "core/bytes.hpp"
#include "core/clock.hpp"
#include "core/file_descriptor.hpp"

namespace headrace {

/// One end of a data connection. One thread uses it, in calls that block, and another may `shut`
/// it. Every other call throws Error if the connection fails, is shut, or has been dead for
/// protocol::kDataSilence.
class DataSocket {
 public:
  enum class Role : std::uint8_t { listens, connects };

  /// Listens on `address`, or begins to connect to it. It does not block.
  DataSocket(Role role, const Address& address);

  [[nodiscard]] Address local() const;
  /// Stops listening, and becomes the first connection that presents `secret` before the deadline.
  void accept(const std::string& secret, Time deadline);
  /// Returns when the kernel has a copy of both.
  void send(Bytes header, Bytes payload = {});
  /// Receives at least one of `size` bytes, and returns how many. If `into` is null, they are
  /// discarded.
  std::size_t receive_some(std::byte* into, std::size_t size);
  void receive(std::span<std::byte> into);
  /// Interrupts the call in progress, and makes all later ones fail.
  void shut();

 private:
  std::mutex mutex_;  // Keeps `accept` from replacing the socket during `shut`.
  FileDescriptor socket_;
  bool shut_ = false;
};

}  // namespace headrace
