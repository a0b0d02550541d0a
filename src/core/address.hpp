#pragma once

#include <netinet/in.h>
#include <sys/socket.h>

#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace headrace {

/// The most addresses in a range, and the most groups that a source takes.
inline constexpr std::size_t kMaxListedAddresses = 1024;

/// An IPv4 or IPv6 address with a port.
class Address {
 public:
  Address() = default;
  explicit Address(const sockaddr_storage& storage) : storage_(storage) {}

  /// Reads `host:port` or `[v6]:port`, resolving names. Throws InputError.
  static Address parse(std::string_view text);
  static Address parse_host(std::string_view host);
  /// Like `parse`, but the host may be followed by `+N`, which adds the next N addresses.
  static std::vector<Address> parse_range(std::string_view text);
  static std::vector<Address> parse_host_range(std::string_view hosts);
  /// Makes an address from the 4 or 16 bytes in an IP header.
  static Address from_bytes(std::span<const std::byte> host, std::uint16_t port);

  [[nodiscard]] const sockaddr* data() const {
    return reinterpret_cast<const sockaddr*>(&storage_);
  }
  [[nodiscard]] socklen_t size() const {
    return is_v6() ? sizeof(sockaddr_in6) : sizeof(sockaddr_in);
  }
  [[nodiscard]] int family() const { return storage_.ss_family; }
  [[nodiscard]] bool is_v6() const { return family() == AF_INET6; }
  [[nodiscard]] bool is_multicast() const;
  [[nodiscard]] bool is_loopback() const;
  [[nodiscard]] bool same_host(const Address& other) const;
  [[nodiscard]] std::uint16_t port() const;
  [[nodiscard]] Address with_port(std::uint16_t port) const;
  /// Returns this address, with loopback in place of "any interface", which cannot be sent to.
  [[nodiscard]] Address as_destination() const;
  /// Returns the address whose host is one higher.
  [[nodiscard]] Address next() const;
  [[nodiscard]] std::string host() const;
  [[nodiscard]] std::string text() const;
  /// The host's bytes, as they appear in an IP header.
  [[nodiscard]] std::span<const std::byte> host_bytes() const;

 private:
  void set_port(std::uint16_t port);

  sockaddr_storage storage_{};
};

/// Writes addresses as `parse_range` reads them, with one text for each run of consecutive ones.
std::vector<std::string> range_texts(std::span<const Address> addresses);
/// The same for `parse_host_range`, which has no ports.
std::vector<std::string> host_range_texts(std::span<const Address> hosts);

}  // namespace headrace
