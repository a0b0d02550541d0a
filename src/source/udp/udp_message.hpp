#pragma once

#include <linux/udp.h>
#include <netinet/in.h>
#include <sys/socket.h>

#include <array>
#include <cstddef>
#include <cstring>
#include <optional>

#include "core/bytes.hpp"
#include "core/clock.hpp"

namespace headrace {

/// What the kernel says of a message that recvmsg has read. It points into that call's buffers.
struct UdpMessage {
  /// Room for the control messages that are read here.
  struct alignas(cmsghdr) Control {
    std::array<std::byte, CMSG_SPACE(sizeof(int)) + CMSG_SPACE(sizeof(timespec)) +
                              CMSG_SPACE(3 * sizeof(timespec)) + CMSG_SPACE(sizeof(sockaddr_in6))>
        bytes;
  };

  explicit UdpMessage(msghdr& header) {
    for (cmsghdr* part = CMSG_FIRSTHDR(&header); part != nullptr;
         part = CMSG_NXTHDR(&header, part)) {
      const auto* const data = reinterpret_cast<const std::byte*>(CMSG_DATA(part));
      const auto is = [&](int level, int type) {
        return part->cmsg_level == level && part->cmsg_type == type;
      };
      if (is(SOL_SOCKET, SO_TIMESTAMPNS)) {
        stamp = time_at(data);
      } else if (is(SOL_SOCKET, SO_TIMESTAMPING)) {
        nic_stamp = time_at(data + 2 * sizeof(timespec));  // The last of three is the NIC's.
      } else if (is(IPPROTO_UDP, UDP_GRO)) {
        merged_size = load<std::uint32_t>(data);
      } else if (is(IPPROTO_IP, IP_ORIGDSTADDR) || is(IPPROTO_IPV6, IPV6_ORIGDSTADDR)) {
        destination = host_on_wire(data);
      }
    }
  }

  /// The host of a sockaddr_in or sockaddr_in6, as its IP header had it. An IPv6 socket reports an
  /// IPv4 host as ::ffff:a.b.c.d.
  static Bytes host_on_wire(const void* address) {
    const auto* const bytes = static_cast<const std::byte*>(address);
    if (load<sa_family_t>(bytes) == AF_INET) return {bytes + offsetof(sockaddr_in, sin_addr), 4};
    const Bytes host(bytes + offsetof(sockaddr_in6, sin6_addr), 16);
    const bool mapped =
        load<std::uint64_t>(host.data()) == 0 && load_big<std::uint32_t>(&host[8]) == 0xffff;
    return mapped ? host.last(4) : host;
  }

  /// The time of day at which it arrived, since 1970.
  std::optional<Duration> stamp;
  /// When it arrived by the NIC's clock, or 0.
  Duration nic_stamp{};
  /// If it is not 0, the kernel has merged several datagrams of this size into the message.
  std::uint32_t merged_size = 0;
  /// The host that it was sent to. It is empty unless the socket is bound to all addresses.
  Bytes destination;

 private:
  static Duration time_at(const std::byte* data) {
    timespec time{};
    std::memcpy(&time, data, sizeof time);
    return std::chrono::seconds(time.tv_sec) + Duration(time.tv_nsec);
  }
};

}  // namespace headrace
