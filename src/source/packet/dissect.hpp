#pragma once

#include <array>
#include <cstdint>

#include "core/bytes.hpp"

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

/// What a link-layer frame holds. Checksums are ignored, since captures are mostly taken before
/// the NIC fills them in.
struct Dissected {
  enum class Kind : std::uint8_t {
    datagram,
    ip_fragment,  ///< Of a datagram that IP has split.
    other_ip,
    not_ip,
    unreadable,  ///< Its headers are cut or impossible.
    unknown_link,
  };

  Kind kind = Kind::unreadable;
  std::uint16_t ether_type = 0;
  std::array<std::uint16_t, 3> vlans{};  ///< The outer one first.
  std::uint8_t tags = 0;
  std::uint32_t network_at = 0;
  /// Of 4 or 16 bytes; of 6 or none for `not_ip`.
  Bytes source;
  Bytes destination;
  std::uint16_t source_port = 0;
  std::uint16_t port = 0;
  /// The payload or the piece, as long as its headers say. The frame may be shorter.
  std::uint32_t at = 0;
  std::uint32_t size = 0;

  std::uint32_t fragment_id = 0;
  std::uint32_t fragment_offset = 0;
  bool more_fragments = false;
  std::uint8_t fragment_protocol = 0;
};

/// It reads only the headers, so `head` may be the start of a frame.
Dissected dissect(std::uint16_t link, Bytes head);
/// Goes on with the joined pieces of `ip_fragment`. The offsets are then into `reassembled`.
Dissected dissect_reassembled(Dissected ip_fragment, Bytes reassembled);

}  // namespace headrace
