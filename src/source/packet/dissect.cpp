#include "source/packet/dissect.hpp"

#include <algorithm>

namespace headrace {
namespace {

class Dissector {
 public:
  Dissector(Bytes head, Dissected& found) : head_(head), found_(found) {}

  void link(std::uint16_t type) {
    switch (type) {
      case link_type::ethernet:
        if (!has(0, 14)) return;
        found_.destination = head_.first(6);
        found_.source = head_.subspan(6, 6);
        return by_ether_type(12, 14);
      case link_type::cooked:
        if (has(0, 16) && u16(4) == 6) found_.source = head_.subspan(6, 6);
        return by_ether_type(14, 16);
      case link_type::cooked2:
        if (has(0, 20) && u8(11) == 6) found_.source = head_.subspan(12, 6);
        return by_ether_type(0, 20);
      case link_type::loopback:
      case link_type::openbsd_loopback:
        return ip(4);
      case link_type::raw:
      case link_type::ipv4:
      case link_type::ipv6:
        return ip(0);
      default:
        found_.kind = Kind::unknown_link;
    }
  }

  /// `end` is where IP says that its packet ends.
  void transport(std::uint8_t protocol, std::uint32_t at, std::uint32_t end) {
    constexpr std::uint8_t kFragment = 44;
    while (found_.source.size() == 16 && (is_option(protocol) || protocol == kFragment)) {
      if (!has(at, 8)) return;
      if (protocol == kFragment && (u16(at + 2) & 0xfff9U) != 0) {
        found_.fragment_id = load_big<std::uint32_t>(&head_[at + 4]);
        return ip_fragment(u8(at), u16(at + 2) & 0xfff8U, (u16(at + 2) & 1U) != 0, at + 8, end);
      }
      const std::uint32_t length = protocol == kFragment ? 8 : 8 + 8U * u8(at + 1);
      protocol = u8(at);
      at += length;
    }
    if (protocol != kUdpProtocol) {
      found_.kind = Kind::other_ip;
      return;
    }
    if (!has(at, kUdpHeaderBytes)) return;
    found_.source_port = u16(at);
    found_.port = u16(at + 2);
    if (u16(at + 4) < kUdpHeaderBytes || at + u16(at + 4) > end) {
      found_.kind = Kind::wrong_length;
      return;
    }
    found_.kind = Kind::datagram;
    found_.at = at + kUdpHeaderBytes;
    found_.size = u16(at + 4) - kUdpHeaderBytes;
  }

 private:
  using Kind = Dissected::Kind;
  // A packet that was captured before the NIC segmented it may have an IP length of 0.
  static constexpr std::uint32_t kUnknownEnd = 0x20000;

  [[nodiscard]] bool has(std::size_t at, std::size_t bytes) const {
    return at + bytes <= head_.size();
  }
  [[nodiscard]] std::uint8_t u8(std::size_t at) const { return load<std::uint8_t>(&head_[at]); }
  [[nodiscard]] std::uint16_t u16(std::size_t at) const {
    return load_big<std::uint16_t>(&head_[at]);
  }
  /// Whether it is an IPv6 hop-by-hop, routing or destination options header.
  static bool is_option(std::uint8_t protocol) {
    return protocol == 0 || protocol == 43 || protocol == 60;
  }

  void by_ether_type(std::uint32_t type_at, std::uint32_t at) {
    if (!has(0, at)) return;
    std::uint16_t type = u16(type_at);
    for (; std::ranges::count(kTagTypes, type) > 0; at += 4) {
      if (!has(at, 4)) return;
      if (found_.tags < found_.vlans.size()) found_.vlans[found_.tags++] = u16(at) & 0xfffU;
      type = u16(at + 2);
    }
    found_.ether_type = type;
    found_.network_at = at;
    if (type == kIpv4Type || type == kIpv6Type) return ip(at);
    found_.kind = Kind::not_ip;
  }

  void ip(std::uint32_t at) {
    if (!has(at, 20)) return;
    const unsigned version = u8(at) >> 4U;
    if (version == 4) return ipv4(at);
    if (version != 6) found_.kind = Kind::other_ip;
    if (version != 6 || !has(at, 40)) return;
    found_.source = head_.subspan(at + 8, 16);
    found_.destination = head_.subspan(at + 24, 16);
    transport(u8(at + 6), at + 40, u16(at + 4) == 0 ? kUnknownEnd : at + 40 + u16(at + 4));
  }

  void ipv4(std::uint32_t at) {
    const std::uint32_t start = at + 4 * (u8(at) & 0xfU);
    const std::uint32_t end = u16(at + 2) == 0 ? kUnknownEnd : at + u16(at + 2);
    if (start < at + 20) return;
    found_.source = head_.subspan(at + 12, 4);
    found_.destination = head_.subspan(at + 16, 4);
    const unsigned split = u16(at + 6);
    if ((split & 0x3fffU) == 0) return transport(u8(at + 9), start, end);
    found_.fragment_id = u16(at + 4);
    ip_fragment(u8(at + 9), 8 * (split & 0x1fffU), (split & 0x2000U) != 0, start, end);
  }

  void ip_fragment(std::uint8_t protocol, std::uint32_t offset, bool more, std::uint32_t at,
                   std::uint32_t end) {
    const bool may_be_udp =
        protocol == kUdpProtocol || (found_.source.size() == 16 && is_option(protocol));
    if (!may_be_udp) found_.kind = Kind::other_ip;
    if (!may_be_udp || end <= at || offset + end - at > 0xffff) return;
    found_.kind = Kind::ip_fragment;
    found_.fragment_protocol = protocol;
    found_.fragment_offset = offset;
    found_.more_fragments = more;
    found_.at = at;
    found_.size = end - at;
    if (offset != 0 || protocol != kUdpProtocol || !has(at, 4)) return;
    found_.source_port = u16(at);
    found_.port = u16(at + 2);
  }

  Bytes head_;
  Dissected& found_;
};

}  // namespace

Dissected dissect(std::uint16_t link, Bytes head) {
  Dissected found;
  Dissector(head, found).link(link);
  return found;
}

Dissected dissect_reassembled(Dissected ip_fragment, Bytes reassembled) {
  ip_fragment.kind = Dissected::Kind::unreadable;
  Dissector(reassembled, ip_fragment)
      .transport(ip_fragment.fragment_protocol, 0, static_cast<std::uint32_t>(reassembled.size()));
  if (ip_fragment.kind == Dissected::Kind::ip_fragment)
    ip_fragment.kind = Dissected::Kind::unreadable;
  return ip_fragment;
}

}  // namespace headrace
