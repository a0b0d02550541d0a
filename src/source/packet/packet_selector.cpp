#include "source/packet/packet_selector.hpp"

#include <fmt/ranges.h>

#include <algorithm>

#include "core/internet_checksum.hpp"
#include "core/log.hpp"

namespace headrace {

PacketSelector::PacketSelector(PacketFilter filter, std::string origin,
                               std::string truncation_advice)
    : filter_(std::move(filter)),
      senders_(filter_.from),
      groups_(filter_.groups),
      origin_(std::move(origin)),
      truncation_advice_(std::move(truncation_advice)),
      defragmenter_([this](std::uint16_t port) { count_unreassembled(port); }) {}

std::optional<PacketSelector::Payload> PacketSelector::select(const Frame& frame, Dissected found) {
  using Kind = Dissected::Kind;
  ++frames_;
  if (found.kind == Kind::not_ip) other_type_ = found.ether_type;
  if (filter_.ether_type) {
    if (found.ether_type != filter_.ether_type) return std::nullopt;
    found.at = found.network_at;
    found.size = std::max(frame.size, frame.wire_bytes) - found.at;
    found.port = 0;
    return pass(frame, {found, {}});
  }
  if (found.kind == Kind::datagram) return pass(frame, {found, {}});
  if (found.kind == Kind::wrong_length)
    count_damaged(found, "a datagram whose UDP length does not fit its IP packet");
  if (found.kind == Kind::ip_fragment) return reassemble(frame, found);
  if (found.kind == Kind::unreadable && frame.size < frame.wire_bytes) warn_of_truncation(frame);
  return std::nullopt;
}

std::optional<PacketSelector::Payload> PacketSelector::reassemble(const Frame& frame,
                                                                  const Dissected& ip_fragment) {
  const bool truncated = ip_fragment.at + ip_fragment.size > frame.size;
  // This datagram will not be reassembled, so its first fragment counts for all of it.
  if (truncated || !wants_hosts(ip_fragment))
    return ip_fragment.fragment_offset == 0 ? pass(frame, {ip_fragment, {}}) : std::nullopt;
  const auto whole = defragmenter_.add(
      ip_fragment, frame.head.subspan(ip_fragment.at, ip_fragment.size), frame.time);
  if (!whole) return std::nullopt;
  const Dissected found = dissect_reassembled(ip_fragment, *whole);
  using Kind = Dissected::Kind;
  if (found.kind == Kind::unreadable || found.kind == Kind::wrong_length) count_unreassembled(0);
  if (found.kind != Kind::datagram) return std::nullopt;
  if (!is_spliced(found, *whole)) return pass(frame, {found, *whole});
  count_damaged(found, "IP fragments that do not match their UDP checksum, as after a loss");
  return std::nullopt;
}

// If a sender repeats its IP ids, a loss can join the fragments of two datagrams. Checksums count
// only once one has been right, because a capture's addresses may have been rewritten.
bool PacketSelector::is_spliced(const Dissected& found, Bytes reassembled) {
  const Bytes udp = reassembled.subspan(found.at - kUdpHeaderBytes, found.size + kUdpHeaderBytes);
  if (load<std::uint16_t>(&udp[6]) == 0 || !wants_port(found.port)) return false;
  const std::uint16_t pseudo_header =
      internet_sum(found.source, internet_sum(found.destination, udp.size() + kUdpProtocol));
  const bool right = internet_sum(udp, pseudo_header) == 0xffff;
  has_checksums_ |= right;
  return has_checksums_ && !right;
}

void PacketSelector::count_damaged(const Dissected& found, std::string_view what) {
  const bool wanted = wants_port(found.port) && wants_hosts(found);
  ++dropped_.received;
  ++(wanted ? dropped_.malformed : dropped_.filtered);
  if (wanted && !std::exchange(warned_of_damage_, true))
    log::warn("{} has {}; such datagrams count as malformed", origin_, what);
}

std::optional<PacketSelector::Payload> PacketSelector::pass(const Frame& frame,
                                                            const Payload& payload) {
  const Dissected& found = payload.found;
  ++ports_[found.port];
  const bool wanted = wants_port(found.port) && wants_hosts(found);
  any_passed_ |= wanted;
  const bool whole = !payload.reassembled.empty() || found.at + found.size <= frame.size;
  if (wanted && whole && found.size <= 0xffff) return payload;
  ++dropped_.received;
  ++(wanted ? dropped_.malformed : dropped_.filtered);
  if (wanted && !whole) warn_of_truncation(frame);
  return std::nullopt;
}

bool PacketSelector::wants_port(std::uint16_t port) const {
  return filter_.ports.empty() || std::ranges::count(filter_.ports, port) > 0;
}

bool PacketSelector::wants_hosts(const Dissected& found) {
  const auto refuse = [&](const auto& why) {
    if (mismatch_.empty()) mismatch_ = why();
    return false;
  };
  const std::span tags(found.vlans.data(), found.tags);
  if (!filter_.vlans.empty() && std::ranges::search(tags, filter_.vlans).empty()) {
    return refuse([&] {
      return fmt::format("the packets' VLAN tags are [{}], but source.vlan is [{}]",
                         fmt::join(tags, ", "), fmt::join(filter_.vlans, ", "));
    });
  }
  if (!senders_.admits(found.source)) {
    return refuse([&] {
      return fmt::format("the datagrams came from {}, but source.from is {}",
                         Address::from_bytes(found.source, 0).host(),
                         fmt::join(host_range_texts(filter_.from), ", "));
    });
  }
  if (!groups_.admits(found.destination)) {
    return refuse([&] {
      return fmt::format("the datagrams went to {}, but source.group is {}",
                         Address::from_bytes(found.destination, 0).host(),
                         fmt::join(host_range_texts(filter_.groups), ", "));
    });
  }
  return true;
}

void PacketSelector::count_unreassembled(std::uint16_t port) {
  const bool wanted = port == 0 || wants_port(port);
  ++dropped_.received;
  ++(wanted ? dropped_.malformed : dropped_.filtered);
  if (!wanted || std::exchange(warned_of_fragments_, true)) return;
  log::warn(
      "{} lacks IP fragments of a datagram; such datagrams count as malformed. Raise the "
      "link's MTU, and filter by host: a filter by port drops all fragments but the first",
      origin_);
}

void PacketSelector::warn_of_truncation(const Frame& frame) {
  if (std::exchange(warned_of_truncation_, true)) return;
  if (frame.size < frame.wire_bytes) {
    log::warn("{} kept only {} of a packet's {} bytes{}", origin_, frame.size, frame.wire_bytes,
              truncation_advice_);
  } else {
    log::warn("{} has a datagram shorter than its UDP header says; it counts as malformed",
              origin_);
  }
}

std::string PacketSelector::silence_hint() const {
  if (any_passed_ || frames_ == 0) return {};
  if (!mismatch_.empty()) return mismatch_;
  if (ports_.empty()) {
    return fmt::format(
        "{} has {} packets, and {} among them{}", origin_, frames_,
        filter_.ether_type ? fmt::format("none of EtherType {:#06x}", *filter_.ether_type)
                           : "no UDP datagram",
        other_type_ != 0
            ? fmt::format("; for the others, set source.ethertype: {:#06x}", other_type_)
            : "");
  }
  std::vector<std::pair<std::uint16_t, std::uint64_t>> busiest(ports_.begin(), ports_.end());
  std::ranges::stable_sort(busiest, std::greater<>(), [](const auto& port) { return port.second; });
  busiest.resize(std::min<std::size_t>(busiest.size(), 5));
  std::vector<std::string> listed;
  listed.reserve(busiest.size());
  for (const auto& [port, count] : busiest)
    listed.push_back(fmt::format("{} ({} datagrams)", port, count));
  return fmt::format("no datagram goes to port {}; in {} the ports are {}",
                     fmt::join(filter_.ports, " or "), origin_, fmt::join(listed, ", "));
}

}  // namespace headrace
