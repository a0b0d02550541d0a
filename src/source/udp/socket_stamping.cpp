#include "source/udp/socket_stamping.hpp"

#include <poll.h>

#include <thread>

#include "source/udp/udp_message.hpp"
#include "source/udp/udp_socket.hpp"

namespace headrace {
namespace {

enum class Stamped : std::uint8_t { on_arrival, on_reading, never, unknown };

/// Sends an empty datagram to itself over loopback, and looks at its stamp.
Stamped try_stamp() {
  const FileDescriptor probe = make_udp_socket(AF_INET);
  const Address loopback = Address::parse_host("127.0.0.1");
  sockaddr_storage own{};
  socklen_t size = sizeof own;
  auto* const address = reinterpret_cast<sockaddr*>(&own);
  pollfd watched{probe.get(), POLLIN, 0};
  if (!set_option(probe, SOL_SOCKET, SO_TIMESTAMPNS, 1) ||
      bind(probe.get(), loopback.data(), loopback.size()) != 0 ||
      getsockname(probe.get(), address, &size) != 0 ||
      sendto(probe.get(), "", 0, 0, address, size) != 0 || poll(&watched, 1, 20) != 1) {
    return Stamped::unknown;
  }
  const Duration arrived_by = std::chrono::system_clock::now().time_since_epoch();
  UdpMessage::Control control{};
  msghdr header{.msg_control = control.bytes.data(), .msg_controllen = control.bytes.size()};
  if (recvmsg(probe.get(), &header, MSG_DONTWAIT) < 0) return Stamped::unknown;
  const auto stamp = UdpMessage(header).stamp;
  if (!stamp) return Stamped::never;
  return *stamp < arrived_by ? Stamped::on_arrival : Stamped::on_reading;
}

}  // namespace

SocketStamping::SocketStamping() : socket_(make_udp_socket(AF_INET)) {
  if (!set_option(socket_, SOL_SOCKET, SO_TIMESTAMPNS, 1)) return;
  const Time deadline = now() + 1s;
  Stamped stamped = try_stamp();
  for (; stamped == Stamped::on_reading && now() < deadline; stamped = try_stamp())
    std::this_thread::sleep_for(1ms);
  // A namespace may have no loopback to try. The kernel usually needs about a millisecond.
  if (stamped == Stamped::unknown) std::this_thread::sleep_for(20ms);
  works_ = stamped == Stamped::on_arrival || stamped == Stamped::unknown;
}

}  // namespace headrace
