#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "core/address.hpp"
#include "core/file_descriptor.hpp"
#include "core/units.hpp"

namespace headrace {

struct UdpOptions {
  /// The interface on which to join a multicast group. If empty, the routing table decides.
  std::string interface;
  std::size_t socket_buffer = 64 * kMiB;
  bool offload = true;
  /// The hosts whose datagrams are taken, and for which groups are joined. If empty, all are.
  std::vector<Address> from;
  bool nic_stamps = false;
};

template <typename T>
bool set_option(const FileDescriptor& socket, int level, int name, const T& value) {
  return setsockopt(socket.get(), level, name, &value, sizeof value) == 0;
}

FileDescriptor make_udp_socket(int family);
/// Asks for a receive buffer, and returns the size that the kernel granted.
std::size_t request_receive_buffer(const FileDescriptor& socket, std::size_t bytes);
/// Asks for a receive buffer, and warns once if the kernel grants less.
void enlarge_receive_buffer(const FileDescriptor& socket, std::size_t bytes);
/// The total of datagrams that the kernel has dropped at this socket. The count wraps.
std::uint32_t drops_of(const FileDescriptor& socket);
/// Returns 0 for an empty name. Throws InputError if there is no such interface.
unsigned interface_index(const std::string& name);
/// The interface on which datagrams for this address arrive. It is empty if that may be any.
std::string receiving_interface(const Address& address, const UdpOptions& options);

/// What a UdpSocket for these addresses is bound to.
Address address_to_bind(std::span<const Address> addresses, const std::string& interface);

/// A bound UDP socket. If its address is a multicast group, it has joined that group.
class UdpSocket {
 public:
  UdpSocket(const Address& address, const UdpOptions& options)
      : UdpSocket({&address, 1}, options) {}
  /// Several addresses must be groups of one family and port. The socket is then bound to that port
  /// on all addresses, so it also gets any unicast and broadcast datagrams for the port.
  UdpSocket(std::span<const Address> addresses, const UdpOptions& options);

  [[nodiscard]] int fd() const { return socket_.get(); }
  /// The bound address. If port 0 was asked for, this has the port that the kernel chose.
  [[nodiscard]] const Address& address() const { return address_; }
  [[nodiscard]] std::span<const Address> groups() const { return groups_; }
  /// The kernel's drops since the last call. Datagrams that it had merged count as one.
  std::uint32_t new_drops();

  /// Notes the interface on which the groups have been joined, which the routing table may have
  /// chosen.
  void note_interface(const std::string& interface);
  /// Moves the memberships, if any, to a new interface that has taken that one's place.
  void join_again(const std::string& interface);

 private:
  FileDescriptor socket_;
  Address address_;
  std::vector<Address> groups_;
  std::vector<Address> senders_;
  unsigned joined_on_ = 0;
  std::uint32_t drops_ = 0;
};

}  // namespace headrace
