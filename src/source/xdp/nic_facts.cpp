#include "source/xdp/nic_facts.hpp"

#include <linux/ethtool.h>
#include <linux/genetlink.h>
#include <linux/sockios.h>
#include <net/if.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <map>

#include "core/bytes.hpp"
#include "machine/network.hpp"
#include "source/interface_request.hpp"
#include "source/udp/udp_socket.hpp"

namespace headrace {
namespace {

/// Returns the reply, whose other members are 0 if the driver does not answer.
template <typename Reply>
Reply ask_ethtool(const std::string& interface, std::uint32_t command) {
  Reply reply{.cmd = command};
  ask_interface(make_udp_socket(AF_INET), interface, SIOCETHTOOL, &reply);
  return reply;
}

/// Sends a generic netlink request that has one attribute. Returns the attributes of the reply as
/// numbers, or none if the kernel refuses.
template <typename Value>
std::map<std::uint16_t, std::uint64_t> ask_netlink(std::uint64_t family, std::uint8_t command,
                                                   std::uint16_t type, const Value& value) {
  const struct {
    nlmsghdr header;
    genlmsghdr generic;
    nlattr attribute;
    Value value;
  } request{{sizeof request, static_cast<std::uint16_t>(family), NLM_F_REQUEST},
            {command, 1},
            {sizeof(nlattr) + sizeof value, type},
            value};
  const FileDescriptor kernel(socket(AF_NETLINK, SOCK_RAW | SOCK_CLOEXEC, NETLINK_GENERIC));
  std::array<std::byte, 8192> reply{};
  send(kernel.get(), &request, sizeof request, 0);
  const ssize_t size = recv(kernel.get(), reply.data(), reply.size(), MSG_DONTWAIT);
  std::map<std::uint16_t, std::uint64_t> attributes;
  if (size <= 0 || load<std::uint16_t>(&reply[offsetof(nlmsghdr, nlmsg_type)]) != family)
    return attributes;
  const auto end = static_cast<std::size_t>(size);
  for (std::size_t at = sizeof(nlmsghdr) + sizeof(genlmsghdr); at + sizeof(nlattr) <= end;) {
    const std::size_t length = load<std::uint16_t>(&reply[at]);
    if (length < sizeof(nlattr) || at + length > end) break;
    std::memcpy(&attributes[load<std::uint16_t>(&reply[at + 2])], &reply[at] + sizeof(nlattr),
                std::min(length - sizeof(nlattr), sizeof(std::uint64_t)));
    at += round_up<std::size_t>(length, NLA_ALIGNTO);
  }
  return attributes;
}

std::optional<NicFacts::XdpFeatures> xdp_features_of(const std::string& interface) {
  // These are from linux/netdev.h, which older headers lack.
  constexpr std::uint8_t kGetDevice = 1;
  enum Attribute : std::uint8_t { index = 1, features = 3, zero_copy_buffers = 4 };
  enum Feature : std::uint8_t { redirect = 2, zero_copy = 8 };

  const std::uint64_t family = ask_netlink(GENL_ID_CTRL, CTRL_CMD_GETFAMILY, CTRL_ATTR_FAMILY_NAME,
                                           std::array<char, 8>{"netdev"})[CTRL_ATTR_FAMILY_ID];
  if (family == 0) return std::nullopt;
  auto device = ask_netlink(family, kGetDevice, index, if_nametoindex(interface.c_str()));
  if (!device.contains(features)) return std::nullopt;
  const auto has = [&](Feature feature) { return (device[features] & feature) != 0; };
  return {{has(redirect), has(zero_copy),
           std::max(static_cast<std::uint32_t>(device[zero_copy_buffers]), 1U)}};
}

}  // namespace

NicFacts::NicFacts(const std::string& interface)
    : driver(ask_ethtool<ethtool_drvinfo>(interface, ETHTOOL_GDRVINFO).driver),
      strips_vlan((ask_ethtool<ethtool_value>(interface, ETHTOOL_GFLAGS).data & ETH_FLAG_RXVLAN) !=
                  0),
      xdp(xdp_features_of(interface)) {
  const auto channels = ask_ethtool<ethtool_channels>(interface, ETHTOOL_GCHANNELS);
  queues = std::max(channels.rx_count + channels.combined_count, 1U);
  if (driver.empty()) driver = "unnamed";
}

InterfaceDrops InterfaceDrops::of(const std::string& interface) {
  const auto total = [&](const char* name) -> std::uint64_t {
    return std::strtoull(first_line("/sys/class/net/" + interface + "/statistics/" + name).c_str(),
                         nullptr, 10);
  };
  // Drivers differ in which of these three they use, and some count a packet in two.
  return {std::max({total("rx_missed_errors"), total("rx_fifo_errors"), total("rx_over_errors")}),
          total("rx_errors"), total("rx_dropped")};
}

}  // namespace headrace
