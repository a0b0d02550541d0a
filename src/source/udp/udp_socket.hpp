#pragma once

#include <cstdint>
#include <string>

#include "core/address.hpp"
#include "core/file_descriptor.hpp"
#include "core/units.hpp"

namespace headrace {

struct UdpOptions {
  /// Where a multicast group is joined; empty leaves it to the routing table.
  std::string interface;
  std::size_t socket_buffer = 64 * kMiB;
  bool offload = true;
};

template <typename T>
bool set_option(const FileDescriptor& socket, int level, int name, const T& value) {
  return setsockopt(socket.get(), level, name, &value, sizeof value) == 0;
}

FileDescriptor make_udp_socket(int family);
/// Asks for a receive buffer, and returns the size that the kernel granted.
std::size_t request_receive_buffer(const FileDescriptor& socket, std::size_t bytes);
/// The same, with a warning if it grants less.
void enlarge_receive_buffer(const FileDescriptor& socket, std::size_t bytes);
/// What the kernel has ever dropped for want of room in it. The count wraps.
std::uint32_t drops_of(const FileDescriptor& socket);
void join_group(const FileDescriptor& socket, const Address& group, const std::string& interface);
/// 0 for an empty name. Throws InputError if there is no such interface.
unsigned interface_index(const std::string& name);

/// A bound socket that has joined its group, if its address is one.
class UdpSocket {
 public:
  UdpSocket(const Address& address, const UdpOptions& options);

  [[nodiscard]] int fd() const { return socket_.get(); }
  /// With the port that the kernel chose, if 0 was asked for.
  [[nodiscard]] const Address& address() const { return address_; }
  /// What the kernel has dropped since the last call. Merged datagrams count as one.
  std::uint32_t new_drops();

 private:
  FileDescriptor socket_;
  Address address_;
  std::uint32_t drops_ = 0;
};

}  // namespace headrace
