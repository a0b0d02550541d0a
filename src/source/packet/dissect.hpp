#pragma once

#include <array>
#include <cstdint>

#include "core/bytes.hpp"
#include "core/datagram.hpp"

namespace headrace {

/// The numbers that capture files give their link layers.
namespace link_type {
inline constexpr std::uint16_t loopback = 0;
inline constexpr std::uint16_t ethernet = 1;
inline constexpr std::uint16_t raw = 101;
inline constexpr std::uint16_t openbsd_loopback = 108;
inline constexpr std::uint16_t cooked = 113;
inline constexpr std::uint16_t ipv4 = 228;
inline constexpr std::uint16_t ipv6 = 229;
inline constexpr std::uint16_t cooked2 = 276;
}  // namespace link_type

inline constexpr std::uint16_t kIpv4Type = 0x0800;
inline constexpr std::uint16_t kIpv6Type = 0x86dd;
inline constexpr std::array<std::uint16_t, 3> kTagTypes{0x8100, 0x88a8, 0x9100};
inline constexpr std::uint8_t kUdpProtocol = 17;
inline constexpr std::uint32_t kUdpHeaderBytes = 8;

/// What the headers of a link-layer frame say. Checksums are ignored, because captures are often
/// taken before the NIC fills them in.
struct Dissected {
  enum class Kind : std::uint8_t {
    datagram,
    ip_fragment,
    other_ip,
    not_ip,
    unreadable,    ///< The headers are truncated or invalid.
    wrong_length,  ///< It is UDP, with a length that does not fit its IP packet.
    unknown_link,
  };

  Kind kind = Kind::unreadable;
  std::uint16_t ether_type = 0;
  std::array<std::uint16_t, 3> vlans{};  ///< The outer tag comes first.
  std::uint8_t tags = 0;
  std::uint32_t network_at = 0;
  /// The addresses have 4 or 16 bytes. For `not_ip`, they are MAC addresses or empty.
  Bytes source;
  Bytes destination;
  std::uint16_t source_port = 0;
  std::uint16_t port = 0;
  /// Where the UDP payload or the IP fragment lies, according to the headers. A truncated frame may
  /// end sooner.
  std::uint32_t at = 0;
  std::uint32_t size = 0;

  std::uint32_t fragment_id = 0;
  std::uint32_t fragment_offset = 0;
  bool more_fragments = false;
  std::uint8_t fragment_protocol = 0;

  [[nodiscard]] Flow flow() const { return {{source, source_port}, group_id(destination), port}; }
};

/// Reads only the headers, so `head` may be just the start of a frame.
Dissected dissect(std::uint16_t link, Bytes head);
/// Dissects the datagram that `ip_fragment` completed. The result's offsets are into `reassembled`.
Dissected dissect_reassembled(Dissected ip_fragment, Bytes reassembled);

}  // namespace headrace
