#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "core/address.hpp"

namespace headrace {

/// Somewhere to connect to. Unlike an Address, it may have a host name that does not resolve yet.
struct HostPort {
  /// Reads `host:port` or `[v6]:port`, without a lookup. Throws InputError.
  static HostPort parse(std::string_view text);
  /// Two spellings of one IP address, or of one name, give the same text.
  [[nodiscard]] std::string text() const;

  std::string host;
  std::uint16_t port = 0;
  std::optional<Address> numeric;  ///< It is set if the host is an IP address.
};

/// Returns the address at which to connect: loopback for "any interface", and plain IPv4 for an
/// address such as ::ffff:127.0.0.1, since UCX must use the family of the relay.
Address connectable(const Address& address);

}  // namespace headrace
