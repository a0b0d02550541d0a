#include "source/udp/udp_socket.hpp"

#include <linux/net_tstamp.h>
#include <linux/sock_diag.h>
#include <linux/udp.h>
#include <net/if.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cstring>
#include <utility>

#include "core/fail.hpp"
#include "core/log.hpp"
#include "machine/network.hpp"
#include "source/multicast.hpp"

namespace headrace {

Address address_to_bind(std::span<const Address> addresses, const std::string& interface) {
  const Address& first = addresses.front();
  if (addresses.size() > 1)
    return Address::parse_host(first.is_v6() ? "::" : "0.0.0.0").with_port(first.port());
  if (!first.is_v6() || interface.empty() || !first.is_multicast()) return first;
  // A link-local group cannot be bound without its interface. For others, the kernel ignores it.
  return Address::parse_host(fmt::format("{}%{}", first.host(), interface_index(interface)))
      .with_port(first.port());
}

FileDescriptor make_udp_socket(int family) {
  FileDescriptor made(socket(family, SOCK_DGRAM | SOCK_CLOEXEC, 0));
  if (!made) fail("cannot open a UDP socket: {}", errno_text());
  return made;
}

std::size_t request_receive_buffer(const FileDescriptor& socket, std::size_t bytes) {
  const auto wanted = static_cast<int>(bytes);
  if (!set_option(socket, SOL_SOCKET, SO_RCVBUFFORCE, wanted)) {
    set_option(socket, SOL_SOCKET, SO_RCVBUF, wanted);
  }
  int granted = 0;
  socklen_t size = sizeof granted;
  getsockopt(socket.get(), SOL_SOCKET, SO_RCVBUF, &granted, &size);
  // The kernel reports twice the size; see socket(7).
  return static_cast<std::size_t>(granted) / 2;
}

void enlarge_receive_buffer(const FileDescriptor& socket, std::size_t bytes) {
  static std::atomic<bool> warned{false};
  const std::size_t granted = request_receive_buffer(socket, bytes);
  if (granted >= bytes || warned.exchange(true)) return;
  log::warn(
      "the kernel granted a socket buffer of {}, not {}, so bursts may be lost; "
      "run: sudo sysctl -w net.core.rmem_max={}",
      format_size(granted), format_size(bytes), bytes);
}

unsigned interface_index(const std::string& name) {
  if (name.empty()) return 0;
  const unsigned index = if_nametoindex(name.c_str());
  if (index == 0) reject("there is no network interface '{}'; `ip link` lists them", name);
  return index;
}

std::string receiving_interface(const Address& address, const UdpOptions& options) {
  if (!address.is_multicast()) return interface_with(address);
  if (!options.interface.empty()) return options.interface;
  // Connecting sends nothing, but has the routing table choose an interface, as joining does.
  const FileDescriptor probe = make_udp_socket(address.family());
  const Address group = address.with_port(1);
  sockaddr_storage own{};
  socklen_t size = sizeof own;
  if (connect(probe.get(), group.data(), group.size()) != 0 ||
      getsockname(probe.get(), reinterpret_cast<sockaddr*>(&own), &size) != 0) {
    return {};
  }
  return interface_with(Address(own));
}

UdpSocket::UdpSocket(std::span<const Address> addresses, const UdpOptions& options)
    : socket_(make_udp_socket(addresses.front().family())), senders_(options.from) {
  if (addresses.front().is_multicast()) groups_.assign(addresses.begin(), addresses.end());
  const Address address = address_to_bind(addresses, options.interface);
  enlarge_receive_buffer(socket_, options.socket_buffer);
  if (options.offload && !set_option(socket_, IPPROTO_UDP, UDP_GRO, 1)) {
    log::warn(
        "this kernel has no UDP_GRO ({}), so receiving takes about twice the CPU; it came "
        "with Linux 5.0",
        errno_text());
  }
  set_option(socket_, SOL_SOCKET, SO_TIMESTAMPNS, 1);
  if (options.nic_stamps) {
    set_option(socket_, SOL_SOCKET, SO_TIMESTAMPING,
               int{SOF_TIMESTAMPING_RX_HARDWARE | SOF_TIMESTAMPING_RAW_HARDWARE});
  }
  if (std::ranges::all_of(address.host_bytes(),
                          [](std::byte part) { return part == std::byte{}; })) {
    // Such a socket gets datagrams for many addresses, and an IPv6 one for those of IPv4 too.
    set_option(socket_, IPPROTO_IP, IP_RECVORIGDSTADDR, 1);
    if (address.is_v6()) set_option(socket_, IPPROTO_IPV6, IPV6_RECVORIGDSTADDR, 1);
  }
  // Several programs may listen to one group, and several sockets to the groups of one port.
  if (!groups_.empty()) {
    set_option(socket_, SOL_SOCKET, SO_REUSEADDR, 1);
    if (address.is_v6()) set_option(socket_, IPPROTO_IPV6, IPV6_V6ONLY, 1);
    // Joining before binding leaves no moment in which another program's groups could get in.
    join_groups(socket_, groups_, senders_, options.interface);
  }
  if (bind(fd(), address.data(), address.size()) != 0) {
    const int cause = errno;
    reject("cannot receive on {}: {}; {}", address.text(), errno_text(cause),
           cause == EADDRINUSE ? "stop what has that port (`ss -ulpn`), or change source.listen"
                               : "source.listen needs an address of this machine (`ip address`)");
  }
  sockaddr_storage bound{};
  socklen_t size = sizeof bound;
  getsockname(fd(), reinterpret_cast<sockaddr*>(&bound), &size);
  address_ = Address(bound);
}

void UdpSocket::note_interface(const std::string& interface) {
  joined_on_ = if_nametoindex(interface.c_str());
}

void UdpSocket::join_again(const std::string& interface) {
  // The socket still lists the old memberships, and may have only a few.
  leave_groups(socket_, groups_, joined_on_);
  join_groups(socket_, groups_, senders_, interface);
  note_interface(interface);
}

std::uint32_t drops_of(const FileDescriptor& socket) {
  // SO_RXQ_OVFL reports drops only with the next datagram, so it would miss those at the end.
  std::array<std::uint32_t, SK_MEMINFO_VARS> memory{};
  socklen_t size = sizeof memory;
  getsockopt(socket.get(), SOL_SOCKET, SO_MEMINFO, memory.data(), &size);
  return memory[SK_MEMINFO_DROPS];
}

std::uint32_t UdpSocket::new_drops() {
  const std::uint32_t before = std::exchange(drops_, drops_of(socket_));
  return drops_ - before;
}

}  // namespace headrace
