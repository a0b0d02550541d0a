#include "source/ethernet/packet_socket.hpp"

#include <linux/if_packet.h>
#include <net/if.h>
#include <net/if_arp.h>

#include <charconv>
#include <cstring>

#include "core/fail.hpp"
#include "source/interface_request.hpp"
#include "source/privileges.hpp"
#include "source/udp/udp_socket.hpp"

namespace headrace {

Mac parse_mac(std::string_view text) {
  Mac mac{};
  bool good = text.size() == 3 * mac.size() - 1;
  for (std::size_t i = 0; good && i < mac.size(); ++i) {
    const char* const digits = text.data() + 3 * i;
    good = std::from_chars(digits, digits + 2, mac[i], 16).ptr == digits + 2 &&
           (i == 0 || digits[-1] == ':' || digits[-1] == '-');
  }
  if (!good) reject("'{}' is not a MAC address; write it as 02:00:00:00:00:01", text);
  return mac;
}

Link::Link(std::string interface) : name(std::move(interface)), index(interface_index(name)) {
  const FileDescriptor probe = make_udp_socket(AF_INET);
  const auto ask = [&](unsigned long what) {
    const auto answer = ask_interface(probe, name, what);
    if (!answer) reject("cannot query the interface '{}': {}", name, errno_text());
    return *answer;
  };
  const sockaddr address = ask(SIOCGIFHWADDR).ifr_hwaddr;
  if (address.sa_family != ARPHRD_ETHER && address.sa_family != ARPHRD_LOOPBACK)
    reject("{} carries no Ethernet frames; use a udp source", name);
  if ((ask(SIOCGIFFLAGS).ifr_flags & IFF_UP) == 0)
    reject("{0} is down; run: sudo ip link set {0} up", name);
  std::memcpy(mac.data(), address.sa_data, mac.size());
  mtu = static_cast<unsigned>(ask(SIOCGIFMTU).ifr_mtu);
}

FileDescriptor make_packet_socket() {
  FileDescriptor made(socket(AF_PACKET, SOCK_RAW | SOCK_CLOEXEC, 0));
  if (!made && (errno == EPERM || errno == EACCES)) {
    reject("raw Ethernet needs CAP_NET_RAW (in Docker: --cap-add NET_RAW); run: {}",
           how_to_grant({"net_raw"}));
  }
  if (!made) fail("cannot open a packet socket: {}; use a udp source", errno_text());
  return made;
}

void bind_to_link(const FileDescriptor& socket, const Link& link, std::uint16_t protocol) {
  const sockaddr_ll address{AF_PACKET, htons(protocol), static_cast<int>(link.index)};
  if (bind(socket.get(), reinterpret_cast<const sockaddr*>(&address), sizeof address) != 0)
    fail("cannot bind to {}: {}", link.name, errno_text());
}

void make_promiscuous(const FileDescriptor& socket, const Link& link) {
  if (!set_option(socket, SOL_PACKET, PACKET_ADD_MEMBERSHIP,
                  packet_mreq{static_cast<int>(link.index), PACKET_MR_PROMISC}))
    fail("cannot make {} promiscuous: {}; set source.promiscuous: false", link.name, errno_text());
}

}  // namespace headrace
