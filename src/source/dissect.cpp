#include "source/dissect.hpp"

#include <algorithm>

namespace headrace {
namespace {

using Kind = Dissected::Kind;

namespace link {
constexpr std::uint16_t loopback = 0;
constexpr std::uint16_t ethernet = 1;
constexpr std::uint16_t raw = 101;
constexpr std::uint16_t openbsd_loopback = 108;
constexpr std::uint16_t cooked = 113;
constexpr std::uint16_t ipv4 = 228;
constexpr std::uint16_t ipv6 = 229;
constexpr std::uint16_t cooked2 = 276;
}  // namespace link

constexpr std::uint8_t kUdp = 17;

std::uint8_t u8(Bytes bytes, std::size_t at) { return load<std::uint8_t>(&bytes[at]); }
std::uint16_t u16(Bytes bytes, std::size_t at) { return load_big<std::uint16_t>(&bytes[at]); }
Bytes after(Bytes bytes, std::size_t count) { return bytes.subspan(std::min(count, bytes.size())); }

Dissected udp(Bytes source, Bytes segment, bool more_fragments) {
  constexpr std::size_t kHeader = 8;
  if (segment.size() < kHeader || u16(segment, 4) < kHeader) return {};
  const std::size_t length = u16(segment, 4);
  const std::uint16_t port = u16(segment, 2);
  if (more_fragments) return {Kind::first_fragment, source, port, {}};
  if (length > segment.size()) return {Kind::cut_short, source, port, {}};
  return {Kind::datagram, source, port, segment.subspan(kHeader, length - kHeader)};
}

Dissected ipv4(Bytes packet) {
  if (packet.size() < 20 || u8(packet, 9) != kUdp) return {};
  const std::uint16_t fragment = u16(packet, 6);
  if ((fragment & 0x1fffU) != 0) return {};
  return udp(packet.subspan(12, 4), after(packet, std::size_t{4} * (u8(packet, 0) & 0xfU)),
             (fragment & 0x2000U) != 0);
}

Dissected ipv6(Bytes packet) {
  constexpr std::uint8_t kHopByHop = 0;
  constexpr std::uint8_t kRouting = 43;
  constexpr std::uint8_t kFragment = 44;
  constexpr std::uint8_t kDestinationOptions = 60;
  if (packet.size() < 40) return {};
  std::uint8_t next = u8(packet, 6);
  bool more_fragments = false;
  for (Bytes rest = packet.subspan(40); rest.size() >= 8;) {
    if (next == kUdp) return udp(packet.subspan(8, 16), rest, more_fragments);
    std::size_t length = 8;
    if (next == kFragment && u16(rest, 2) >> 3U == 0) {
      more_fragments = (u16(rest, 2) & 1U) != 0;
    } else if (next == kHopByHop || next == kRouting || next == kDestinationOptions) {
      length += std::size_t{8} * u8(rest, 1);
    } else {
      break;
    }
    next = u8(rest, 0);
    rest = after(rest, length);
  }
  return {};
}

Dissected ip(Bytes packet) {
  const unsigned version = packet.empty() ? 0 : u8(packet, 0) >> 4U;
  if (version == 4) return ipv4(packet);
  return version == 6 ? ipv6(packet) : Dissected{};
}

Dissected by_ether_type(Bytes frame, std::size_t type_at, std::size_t header_bytes) {
  if (frame.size() < header_bytes) return {};
  std::uint16_t type = u16(frame, type_at);
  Bytes rest = frame.subspan(header_bytes);
  while ((type == 0x8100 || type == 0x88a8 || type == 0x9100) && rest.size() >= 4) {  // VLAN tags
    type = u16(rest, 2);
    rest = rest.subspan(4);
  }
  return type == 0x0800 || type == 0x86dd ? ip(rest) : Dissected{};
}

}  // namespace

Dissected dissect(std::uint16_t link_type, Bytes frame) {
  switch (link_type) {
    case link::ethernet:
      return by_ether_type(frame, 12, 14);
    case link::cooked:
      return by_ether_type(frame, 14, 16);
    case link::cooked2:
      return by_ether_type(frame, 0, 20);
    case link::loopback:
    case link::openbsd_loopback:
      return ip(after(frame, 4));
    case link::raw:
    case link::ipv4:
    case link::ipv6:
      return ip(frame);
    default:
      return {Kind::unknown_link, {}, 0, {}};
  }
}

}  // namespace headrace
