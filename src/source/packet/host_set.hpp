#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <span>
#include <vector>

#include "core/address.hpp"
#include "core/bytes.hpp"

namespace headrace {

/// IP addresses, in a form in which a packet's address is quickly looked up.
class HostSet {
 public:
  explicit HostSet(std::span<const Address> hosts) {
    for (const Address& host : hosts) keys_.push_back(key_of(host.host_bytes()));
    std::ranges::sort(keys_);
  }

  /// Takes the bytes of an IP header's address. An empty set admits every host.
  [[nodiscard]] bool admits(Bytes host) const {
    return keys_.empty() || std::ranges::binary_search(keys_, key_of(host));
  }

 private:
  using Key = std::array<std::uint64_t, 2>;

  /// An IPv4 address has the key of ::ffff:a.b.c.d, which is how an IPv6 socket reports it.
  static Key key_of(Bytes host) {
    if (host.size() == 4)
      return {0, std::uint64_t{0xffff} << 32U | load_big<std::uint32_t>(host.data())};
    if (host.size() != 16) return {};
    return {load_big<std::uint64_t>(host.data()), load_big<std::uint64_t>(&host[8])};
  }

  std::vector<Key> keys_;
};

}  // namespace headrace
