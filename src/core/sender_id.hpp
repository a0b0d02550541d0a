#pragma once

#include <compare>
#include <cstdint>
#include <string>

#include "core/bytes.hpp"

namespace headrace {

/// Identifies who sent a datagram, by IP address and UDP port or by MAC address, in one word that
/// is cheap to copy and compare for every packet.
class SenderId {
 public:
  /// Stands for any sender of a source that cannot tell them apart.
  SenderId() = default;
  /// `host` has the 4 or 16 bytes of an IP address, the 6 of a MAC address, or none.
  SenderId(Bytes host, std::uint16_t port)
      : key_(host.size() == 4
                 ? kIpv4 | std::uint64_t{load_big<std::uint32_t>(host.data())} << 16U | port
                 : key_of_other(host, port)) {}

  [[nodiscard]] std::uint64_t key() const { return key_; }
  /// The `host_number` of its address.
  [[nodiscard]] std::uint64_t host() const {
    return (key_ & ~kIpv6) >> ((key_ & kIpv6) == kMac ? 0U : 16U);
  }
  [[nodiscard]] bool same_host(SenderId other) const {
    return (key_ ^ other.key_) >> ((key_ & kIpv6) == kMac ? 0U : 16U) == 0;
  }
  /// The sender's address, for messages.
  [[nodiscard]] std::string text() const;

  auto operator<=>(const SenderId&) const = default;

 private:
  // The top two bits of a key say what the others hold.
  static constexpr std::uint64_t kIpv4 = std::uint64_t{1} << 62U;
  static constexpr std::uint64_t kMac = std::uint64_t{2} << 62U;
  static constexpr std::uint64_t kIpv6 = std::uint64_t{3} << 62U;

  static std::uint64_t key_of_other(Bytes host, std::uint16_t port);

  std::uint64_t key_ = 0;
};

/// An IPv4 or MAC address as a number. For IPv6, it is the last 16 bits, below a hash of the rest.
inline std::uint64_t host_number(Bytes host) { return SenderId(host, 0).host(); }
/// The low 32 bits of the `host_number` of a datagram's destination, such as a multicast group.
std::uint32_t group_id(Bytes destination);

}  // namespace headrace
