#include "machine/interfaces.hpp"

#include <fmt/format.h>
#include <ifaddrs.h>
#include <net/if.h>

#include <bit>
#include <cstring>

#include "core/at_exit.hpp"

namespace headrace {
namespace {

Address address_from(const sockaddr* address, int family) {
  sockaddr_storage storage{};
  std::memcpy(&storage, address, family == AF_INET6 ? sizeof(sockaddr_in6) : sizeof(sockaddr_in));
  return Address(storage);
}

std::string subnet_of(const Address& address, const Address& mask) {
  std::vector<std::byte> bytes(address.host_bytes().begin(), address.host_bytes().end());
  int length = 0;
  for (std::size_t i = 0; i < bytes.size(); ++i) {
    bytes[i] &= mask.host_bytes()[i];
    length += std::popcount(std::to_integer<unsigned>(mask.host_bytes()[i]));
  }
  return fmt::format("{}/{}", Address::from_bytes(bytes, 0).host(), length);
}

}  // namespace

std::vector<InterfaceAddress> interface_addresses() {
  ifaddrs* all = nullptr;
  if (getifaddrs(&all) != 0) return {};
  const AtExit release([&] { freeifaddrs(all); });
  std::vector<InterfaceAddress> found;
  for (const ifaddrs* entry = all; entry != nullptr; entry = entry->ifa_next) {
    if (entry->ifa_addr == nullptr || entry->ifa_netmask == nullptr) continue;
    const int family = entry->ifa_addr->sa_family;
    if (family != AF_INET && family != AF_INET6) continue;
    const Address address = address_from(entry->ifa_addr, family);
    const std::string host = address.host();
    if (host.starts_with("fe80:") || host.starts_with("169.254.")) continue;
    constexpr unsigned kRunning = IFF_UP | IFF_RUNNING;
    found.push_back({entry->ifa_name, if_nametoindex(entry->ifa_name), host,
                     subnet_of(address, address_from(entry->ifa_netmask, family)),
                     (entry->ifa_flags & kRunning) == kRunning});
  }
  return found;
}

}  // namespace headrace
