#include "core/address.hpp"

#include <arpa/inet.h>
#include <netdb.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <cstring>
#include <memory>

#include "core/fail.hpp"

namespace headrace {
namespace {

/// Reads `text` with `parse`, after taking out the `+N` that it may have.
std::vector<Address> expand(std::string_view text, Address (*parse)(std::string_view)) {
  const std::size_t plus = text.find('+');
  if (plus == std::string_view::npos) return {parse(text)};
  std::size_t more = 0;
  const auto [rest, error] =
      std::from_chars(text.data() + plus + 1, text.data() + text.size(), more);
  const std::string_view after = text.substr(static_cast<std::size_t>(rest - text.data()));
  const bool ends_host = parse == Address::parse ? after.starts_with(':') || after.starts_with("]:")
                                                 : after.empty() || after == "]";
  if (error != std::errc() || more >= kMaxListedAddresses || !ends_host) {
    reject(
        "'{}' is not a range; after the first host, write + and how many more there are, up to {}, "
        "as 239.10.0.1+15 for 16 groups",
        text, kMaxListedAddresses - 1);
  }
  std::vector<Address> range{parse(std::string(text.substr(0, plus)).append(after))};
  while (range.size() <= more) range.push_back(range.back().next());
  if (range.front().is_multicast() != range.back().is_multicast() ||
      std::ranges::lexicographical_compare(range.back().host_bytes(), range.front().host_bytes())) {
    reject("the range '{}' runs on to {}, which is another kind of address; shorten it", text,
           range.back().host());
  }
  return range;
}

std::vector<std::string> texts_of_runs(std::span<const Address> addresses, bool with_ports) {
  std::vector<std::string> texts;
  while (!addresses.empty()) {
    const Address& first = addresses.front();
    std::size_t count = 1;
    while (count < addresses.size() && addresses[count].same_host(addresses[count - 1].next()) &&
           (!with_ports || addresses[count].port() == first.port())) {
      ++count;
    }
    std::string text = with_ports ? first.text() : first.host();
    if (count > 1)
      text.insert(with_ports ? text.rfind(':') : text.size(), fmt::format("+{}", count - 1));
    texts.push_back(std::move(text));
    addresses = addresses.subspan(count);
  }
  return texts;
}

}  // namespace

static_assert(offsetof(sockaddr_in, sin_port) == offsetof(sockaddr_in6, sin6_port));

Address Address::parse(std::string_view text) {
  const std::size_t colon = text.rfind(':');
  const char* const end = text.data() + text.size();
  std::uint16_t port = 0;
  const auto [rest, error] = std::from_chars(text.data() + (colon + 1), end, port);
  const std::string_view host = text.substr(0, colon);
  const bool bare_v6 = host.find(':') != std::string_view::npos && !host.starts_with('[');
  if (colon == std::string_view::npos || host.empty() || bare_v6 || error != std::errc() ||
      rest != end) {
    reject(
        "'{}' is not an address; write HOST:PORT with a port up to 65535, as 127.0.0.1:4096 "
        "or [::1]:4096",
        text);
  }
  Address address = parse_host(host);
  address.set_port(port);
  return address;
}

Address Address::parse_host(std::string_view host) {
  if (host.starts_with('[') && host.ends_with(']')) host = host.substr(1, host.size() - 2);
  if (host.find('/') != std::string_view::npos)
    reject("'{}' is a subnet, not a host; list the hosts, or write a range as 10.0.0.1+15", host);
  if (std::ranges::count(host, ':') == 1) reject("'{}' has a port; give only the host here", host);
  addrinfo hints{};
  hints.ai_socktype = SOCK_DGRAM;
  addrinfo* found = nullptr;
  if (const int error = getaddrinfo(std::string(host).c_str(), nullptr, &hints, &found)) {
    reject("cannot resolve '{}': {}; check the name, or give an IP address", host,
           gai_strerror(error));
  }
  const std::unique_ptr<addrinfo, void (*)(addrinfo*)> owner(found, freeaddrinfo);
  // IPv4 is preferred, so that both ends pick the same family for a name such as localhost.
  const addrinfo* chosen = found;
  for (const addrinfo* entry = found; entry != nullptr; entry = entry->ai_next) {
    if (entry->ai_family == AF_INET && chosen->ai_family != AF_INET) chosen = entry;
  }
  Address address;
  std::memcpy(&address.storage_, chosen->ai_addr, chosen->ai_addrlen);
  return address;
}

std::vector<Address> Address::parse_range(std::string_view text) { return expand(text, parse); }

std::vector<Address> Address::parse_host_range(std::string_view hosts) {
  return expand(hosts, parse_host);
}

Address Address::from_bytes(std::span<const std::byte> host, std::uint16_t port) {
  Address address;
  address.storage_.ss_family = host.size() == sizeof(in6_addr) ? AF_INET6 : AF_INET;
  std::memcpy(const_cast<std::byte*>(address.host_bytes().data()), host.data(), host.size());
  address.set_port(port);
  return address;
}

std::span<const std::byte> Address::host_bytes() const {
  const auto bytes = std::as_bytes(std::span(&storage_, 1));
  return is_v6() ? bytes.subspan(offsetof(sockaddr_in6, sin6_addr), sizeof(in6_addr))
                 : bytes.subspan(offsetof(sockaddr_in, sin_addr), sizeof(in_addr));
}

bool Address::is_multicast() const {
  const auto first = std::to_integer<unsigned>(host_bytes()[0]);
  return is_v6() ? first == 0xff : first >> 4U == 0xe;
}

bool Address::is_loopback() const {
  return is_v6() ? std::memcmp(host_bytes().data(), &in6addr_loopback, sizeof(in6_addr)) == 0
                 : host_bytes()[0] == std::byte{127};
}

bool Address::same_host(const Address& other) const {
  return std::ranges::equal(host_bytes(), other.host_bytes());
}

std::uint16_t Address::port() const {
  std::uint16_t port = 0;
  std::memcpy(&port, reinterpret_cast<const char*>(&storage_) + offsetof(sockaddr_in, sin_port),
              sizeof port);
  return ntohs(port);
}

void Address::set_port(std::uint16_t port) {
  port = htons(port);
  std::memcpy(reinterpret_cast<char*>(&storage_) + offsetof(sockaddr_in, sin_port), &port,
              sizeof port);
}

Address Address::with_port(std::uint16_t port) const {
  Address changed = *this;
  changed.set_port(port);
  return changed;
}

Address Address::as_destination() const {
  if (std::ranges::any_of(host_bytes(), [](std::byte part) { return part != std::byte{}; })) {
    return *this;
  }
  return parse_host(is_v6() ? "::1" : "127.0.0.1").with_port(port());
}

Address Address::next() const {
  Address next = *this;
  auto* const host = const_cast<std::byte*>(next.host_bytes().data());
  for (std::size_t at = host_bytes().size(); at-- > 0;) {
    host[at] = static_cast<std::byte>(std::to_integer<unsigned>(host[at]) + 1);
    if (host[at] != std::byte{}) break;
  }
  return next;
}

std::string Address::host() const {
  std::array<char, INET6_ADDRSTRLEN> text{};
  inet_ntop(family(), host_bytes().data(), text.data(), text.size());
  return text.data();
}

std::string Address::text() const {
  return is_v6() ? fmt::format("[{}]:{}", host(), port()) : fmt::format("{}:{}", host(), port());
}

std::vector<std::string> range_texts(std::span<const Address> addresses) {
  return texts_of_runs(addresses, true);
}

std::vector<std::string> host_range_texts(std::span<const Address> hosts) {
  return texts_of_runs(hosts, false);
}

}  // namespace headrace
