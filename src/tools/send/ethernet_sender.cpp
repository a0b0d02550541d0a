#include "tools/send/ethernet_sender.hpp"

#include <algorithm>
#include <thread>

#include "core/fail.hpp"
#include "core/internet_checksum.hpp"
#include "core/units.hpp"

namespace headrace {
namespace {

constexpr std::size_t kFramesPerCall = 32;
constexpr std::size_t kMinFrameBytes = 60;

void append(std::vector<std::byte>& to, Bytes bytes) {
  to.insert(to.end(), bytes.begin(), bytes.end());
}

void append_words(std::vector<std::byte>& to, std::initializer_list<unsigned> words) {
  for (const unsigned word : words) {
    to.push_back(static_cast<std::byte>(word >> 8U));
    to.push_back(static_cast<std::byte>(word));
  }
}

std::uint16_t checksum(Bytes bytes, std::uint64_t start = 0) {
  const std::uint16_t sum = internet_sum(bytes, start);
  return sum == 0xffff ? 0xffff : static_cast<std::uint16_t>(~sum);
}

Mac mac_of_group(const Address& group) {
  const Bytes end = group.host_bytes().last(4);
  const auto part = [&](std::size_t at) { return std::to_integer<std::uint8_t>(end[at]); };
  if (group.is_v6()) return {0x33, 0x33, part(0), part(1), part(2), part(3)};
  return {0x01, 0x00, 0x5e, static_cast<std::uint8_t>(part(1) & 0x7fU), part(2), part(3)};
}

}  // namespace

Address EthernetSender::Route::destination() const {
  // These addresses are reserved for documentation, so no real host answers.
  const bool v6 = !filter.from.empty() && filter.from.front().is_v6();
  return filter.groups.empty() ? Address::parse_host(v6 ? "2001:db8::2" : "192.0.2.2")
                               : filter.groups.front();
}

EthernetSender::EthernetSender(const Route& route, const Address& destination)
    : link_(route.interface), socket_(make_packet_socket()), is_udp_(!route.filter.ether_type) {
  bind_to_link(socket_, link_, 0);
  const PacketFilter& filter = route.filter;
  // The loopback interface's MAC address is all zeros. Packets sent to it would also enter this
  // machine's IP stack, so another address is used.
  const Mac default_mac = link_.mac == Mac{} ? Mac{2} : link_.mac;
  const Mac to =
      route.mac.value_or(filter.groups.empty() ? default_mac : mac_of_group(destination));
  append(headers_, std::as_bytes(std::span(to)));
  append(headers_, std::as_bytes(std::span(link_.mac)));
  for (std::size_t i = 0; i < filter.vlans.size(); ++i)
    append_words(headers_, {kTagTypes[i + 1 < filter.vlans.size() ? 1 : 0], filter.vlans[i]});
  is_v6_ = destination.is_v6();
  append_words(headers_, {filter.ether_type.value_or(is_v6_ ? kIpv6Type : kIpv4Type)});
  network_offset_ = headers_.size();
  if (is_udp_) add_ip_and_udp(route, destination);
  frames_.reserve(kFramesPerCall * 65 * kKiB);
}

void EthernetSender::add_ip_and_udp(const Route& route, const Address& destination) {
  constexpr unsigned kHopLimit = 1;  // Routers do not forward these packets.
  if (is_v6_) {
    append_words(headers_, {0x6000, 0, 0, kUdpProtocol << 8U | kHopLimit});
  } else {
    append_words(headers_, {0x4500, 0, 0, 0x4000, kHopLimit << 8U | kUdpProtocol, 0});
  }
  const auto listed = std::ranges::find(route.filter.from, is_v6_, &Address::is_v6);
  const Address from = listed != route.filter.from.end()
                           ? *listed
                           : Address::parse_host(is_v6_ ? "2001:db8::1" : "192.0.2.1");
  append(headers_, from.host_bytes());
  append(headers_, destination.host_bytes());
  append_words(headers_, {destination.port(), destination.port(), 0, 0});
}

void EthernetSender::fill_lengths_and_checksum(std::span<std::byte> frame) const {
  const auto ip = frame.subspan(network_offset_);
  const auto udp = frame.subspan(headers_.size() - kUdpHeaderBytes);
  store_big(&udp[4], static_cast<std::uint16_t>(udp.size()));
  if (is_v6_) {
    // IPv6 requires a UDP checksum. It covers the addresses, which directly precede the UDP header.
    store_big(&ip[4], static_cast<std::uint16_t>(udp.size()));
    store_big(&udp[6], checksum(ip.subspan(8), udp.size() + kUdpProtocol));
  } else {
    store_big(&ip[2], static_cast<std::uint16_t>(ip.size()));
    store_big(&ip[10], checksum(ip.first(20)));
  }
}

void EthernetSender::send(const Outgoing& datagram) {
  // The kernel lets a packet with one VLAN tag exceed the MTU by four bytes. A packet with two tags
  // gets no such allowance.
  const std::size_t tags = network_offset_ - 14;
  const std::size_t needed = headers_.size() - 14 + datagram.size() - (tags == 4 ? tags : 0);
  if (needed > std::min(link_.mtu, 0xffffU)) {
    reject(
        "a packet of {0} bytes exceeds the MTU of {1} on {2}; at both ends run: sudo ip link set "
        "{2} mtu {3}, or lower test_pattern.payload",
        needed, link_.mtu, link_.name, std::max<std::size_t>(needed, 9000));
  }
  const std::size_t start = frames_.size();
  append(frames_, headers_);
  append(frames_, datagram.head);
  append(frames_, datagram.body);
  frames_.resize(frames_.size() + datagram.zeros);
  if (is_udp_) {
    fill_lengths_and_checksum(std::span(frames_).subspan(start));
    frames_.resize(std::max(frames_.size(), start + kMinFrameBytes));
  }
  parts_.push_back({&frames_[start], frames_.size() - start});
  if (parts_.size() == kFramesPerCall) flush();
}

void EthernetSender::flush() {
  messages_.assign(parts_.size(), {});
  for (std::size_t i = 0; i < parts_.size(); ++i) {
    messages_[i].msg_hdr.msg_iov = &parts_[i];
    messages_[i].msg_hdr.msg_iovlen = 1;
  }
  Time deadline = now() + 2s;
  for (std::size_t sent = 0; sent < messages_.size();) {
    const int count = sendmmsg(socket_.get(), &messages_[sent],
                               static_cast<unsigned>(messages_.size() - sent), 0);
    if (count > 0) {
      sent += static_cast<std::size_t>(count);
      deadline = now() + 2s;
    } else if ((errno == ENOBUFS || errno == EINTR) && now() < deadline) {
      std::this_thread::sleep_for(20us);
    } else {
      fail("cannot send on {}: {}; check its cable, and the MTU at both ends", link_.name,
           errno_text());
    }
  }
  frames_.clear();
  parts_.clear();
}

}  // namespace headrace
