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

/// A number that tells the destination addresses of datagrams apart, such as multicast groups.
std::uint32_t group_id(Bytes destination);

}  // namespace headrace
