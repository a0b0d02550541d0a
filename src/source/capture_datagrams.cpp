#include "source/capture_datagrams.hpp"

#include <fmt/ranges.h>

#include <algorithm>

#include "core/log.hpp"

namespace headrace {

using Kind = Dissected::Kind;

std::optional<Datagram> CaptureDatagrams::next(PacketCounts& turned_away) {
  while (const auto record = file_.next()) {
    ++records_;
    const Dissected found = dissect(record->link_type, record->bytes);
    if (found.kind == Kind::other || found.kind == Kind::unknown_link) {
      const bool lost_its_headers = record->bytes.size() < std::min(record->wire_bytes, 42U);
      warn_once(*record, lost_its_headers ? Kind::cut_short : found.kind);
      continue;
    }
    const bool wanted = passes(found);
    if (wanted && found.kind == Kind::datagram)
      return Datagram{found.payload, record->time, found.port};
    ++turned_away.received;
    ++(wanted ? turned_away.malformed : turned_away.filtered);
    if (wanted) warn_once(*record, found.kind);
  }
  return std::nullopt;
}

bool CaptureDatagrams::passes(const Dissected& found) {
  ++ports_[found.port];
  if (!filter_.ports.empty() &&
      std::ranges::find(filter_.ports, found.port) == filter_.ports.end()) {
    return false;
  }
  if (filter_.from) {
    if (const Address sender = Address::from_bytes(found.source, 0);
        !sender.same_host(*filter_.from)) {
      stranger_ = sender;
      return false;
    }
  }
  ++passed_;
  return true;
}

void CaptureDatagrams::warn_once(const CaptureRecord& record, Kind kind) {
  if (kind == Kind::other || std::ranges::find(warned_, kind) != warned_.end()) return;
  warned_.push_back(kind);
  const std::string file = path().string();
  if (kind == Kind::unknown_link) {
    log::warn(
        "{} has packets of link type {}, which are passed over; Ethernet, Linux cooked, "
        "loopback and raw IP can be read",
        file, record.link_type);
  } else if (kind == Kind::first_fragment) {
    log::warn(
        "{} has datagrams that IP split into fragments, which this version does not join; "
        "they count as malformed. Record on a link whose MTU holds a whole datagram",
        file);
  } else if (record.bytes.size() < record.wire_bytes) {
    log::warn(
        "{} kept only {} of a packet's {} bytes (its snap length), so such packets count as "
        "malformed; record with `tcpdump -s 0`",
        file, record.bytes.size(), record.wire_bytes);
  } else {
    log::warn("{} has a datagram shorter than its UDP header says; it counts as malformed", file);
  }
}

std::string CaptureDatagrams::why_nothing() const {
  if (passed_ > 0) return {};
  if (ports_.empty()) {
    return fmt::format("{} has {} packets, and no UDP datagram among them", path().string(),
                       records_);
  }
  if (stranger_ && filter_.from) {
    return fmt::format("the datagrams came from {}, but source.from is {}", stranger_->host(),
                       filter_.from->host());
  }
  std::vector<std::pair<std::uint16_t, std::uint64_t>> busiest(ports_.begin(), ports_.end());
  std::ranges::stable_sort(busiest, std::greater<>(), [](const auto& port) { return port.second; });
  busiest.resize(std::min<std::size_t>(busiest.size(), 5));
  std::vector<std::string> listed;
  listed.reserve(busiest.size());
  for (const auto& [port, count] : busiest)
    listed.push_back(fmt::format("{} ({} datagrams)", port, count));
  return fmt::format("no datagram goes to port {}; the capture's ports are {}",
                     fmt::join(filter_.ports, " or "), fmt::join(listed, ", "));
}

}  // namespace headrace
