#include "core/sender_id.hpp"

#include <fmt/ranges.h>

#include <array>
#include <functional>
#include <map>
#include <string_view>
#include <utility>

#include "core/address.hpp"
#include "core/guarded.hpp"

namespace headrace {
namespace {

// An IPv6 address does not fit in a key, so the key holds its hash, and this many of the addresses
// are kept for messages.
constexpr std::size_t kMaxNamedHosts = 4096;

Guarded<std::map<std::uint64_t, Address>>& ipv6_hosts() {
  static Guarded<std::map<std::uint64_t, Address>> hosts;
  return hosts;
}

// The last 16 bits stay as they are, so that a layout can place payloads by them.
std::uint64_t hash_of_host(Bytes host) {
  const std::string_view prefix(reinterpret_cast<const char*>(host.data()), host.size() - 2);
  return std::hash<std::string_view>{}(prefix) << 16U |
         load_big<std::uint16_t>(&host[prefix.size()]);
}

}  // namespace

std::uint64_t SenderId::key_of_other(Bytes host, std::uint16_t port) {
  if (host.empty()) return 0;
  if (host.size() != sizeof(in6_addr)) {
    std::uint64_t mac = 0;
    for (const std::byte part : host) mac = mac << 8U | std::to_integer<std::uint64_t>(part);
    return kMac | (mac & ~kIpv6);
  }
  const std::uint64_t hash = hash_of_host(host);
  const std::uint64_t key = kIpv6 | hash << 16U;
  // The lock is taken only for a host that this thread has not seen lately.
  thread_local std::array<std::uint64_t, 256> seen{};
  if (std::exchange(seen[(hash ^ hash >> 16U) % seen.size()], key) != key) {
    ipv6_hosts().with([&](auto& hosts) {
      if (hosts.size() < kMaxNamedHosts) hosts.emplace(key, Address::from_bytes(host, 0));
    });
  }
  return key | port;
}

std::string SenderId::text() const {
  std::array<std::uint8_t, 8> bytes{};
  store_big(reinterpret_cast<std::byte*>(bytes.data()), key_);
  const auto port = static_cast<std::uint16_t>(key_);
  switch (key_ & kIpv6) {
    case kIpv4:
      return Address::from_bytes(std::as_bytes(std::span(bytes)).subspan(2, 4), port).text();
    case kMac:
      return fmt::format("{:02x}", fmt::join(std::span(bytes).subspan(2), ":"));
    case kIpv6:
      return ipv6_hosts().with([&](const auto& hosts) {
        const auto found = hosts.find(key_ - port);
        return found != hosts.end() ? found->second.with_port(port).text()
                                    : fmt::format("port {} of an IPv6 host", port);
      });
    default:
      return "an unknown sender";
  }
}

std::uint32_t group_id(Bytes destination) {
  return static_cast<std::uint32_t>(destination.size() == sizeof(in6_addr)
                                        ? hash_of_host(destination)
                                        : host_number(destination));
}

}  // namespace headrace
