#include "tools/inspect/survey.hpp"

#include <fmt/ranges.h>

#include "source/capture/capture_datagrams.hpp"
#include "tools/inspect/stream_finder.hpp"

namespace headrace::inspect {
namespace {

constexpr std::size_t kMaxFlows = 10000;
constexpr std::uint16_t kFirstEtherType = 0x600;  // Lower values are 802.3 lengths.

std::string mac_text(Bytes mac) {
  return fmt::format(
      "{:02x}",
      fmt::join(std::span(reinterpret_cast<const std::uint8_t*>(mac.data()), mac.size()), ":"));
}

class FlowTable {
 public:
  struct Entry {
    Flow flow;
    std::size_t channel;
  };

  explicit FlowTable(StreamFinder& finder) : finder_(finder) {}

  /// Finds or adds the packet's flow. Returns null for a new flow if the table is full.
  Entry* find(const Dissected& found) {
    const bool not_ip = found.kind == Dissected::Kind::not_ip;
    Key key{{},
            found.vlans,
            {found.source_port, found.port, not_ip ? found.ether_type : std::uint16_t{0}}};
    std::ranges::copy(found.destination, std::ranges::copy(found.source, key.hosts.begin()).out);
    if (const auto known = entries_.find(key); known != entries_.end()) return &known->second;
    if (entries_.size() == kMaxFlows) return nullptr;
    Flow flow{.vlans = {found.vlans.begin(), found.vlans.begin() + found.tags}};
    Channel channel{.vlans = flow.vlans};
    if (not_ip) {
      flow.source = mac_text(found.source);
      flow.destination = mac_text(found.destination);
      flow.ether_type = channel.ether_type = found.ether_type;
    } else {
      channel.from = Address::from_bytes(found.source, 0);
      channel.to = Address::from_bytes(found.destination, found.port);
      flow.source = channel.from.with_port(found.source_port).text();
      flow.destination = channel.to.text();
    }
    return &entries_.try_emplace(key, std::move(flow), finder_.index_of(channel)).first->second;
  }

  std::vector<Flow> take_flows() {
    std::vector<Flow> flows;
    for (auto& [key, entry] : entries_) {
      entry.flow.stream = finder_.stream_of(entry.channel);
      flows.push_back(std::move(entry.flow));
    }
    std::ranges::stable_sort(flows, std::greater<>(), &Flow::bytes);
    return flows;
  }

 private:
  struct Key {
    std::array<std::byte, 32> hosts;
    std::array<std::uint16_t, 3> vlans;
    std::array<std::uint16_t, 3> ports_and_type;

    auto operator<=>(const Key&) const = default;
  };

  StreamFinder& finder_;
  std::map<Key, Entry> entries_;
};

}  // namespace

Survey::Survey(const std::filesystem::path& capture, const std::vector<std::uint16_t>& ports,
               const std::atomic<bool>& stop) {
  CaptureDatagrams reader(capture, {.ports = ports}, &stop);
  StreamFinder finder;
  FlowTable table(finder);
  Time first = Time::max();
  Time last = Time::min();
  std::uint64_t cut_datagrams = 0;
  while (!stop && reader.step()) {
    const CaptureRecord& record = reader.record();
    const Dissected& found = reader.found();
    ++packets;
    truncated += record.bytes.size() < record.wire_bytes ? 1 : 0;
    first = std::min(first, record.time);
    last = std::max(last, record.time);

    std::optional<Datagram> datagram = reader.datagram();
    std::uint32_t size = found.size;
    if (found.kind == Dissected::Kind::not_ip && found.ether_type >= kFirstEtherType &&
        ports.empty()) {
      size = std::max(record.wire_bytes, found.network_at) - found.network_at;
      if (size == record.bytes.size() - found.network_at && size <= 0xffff)
        datagram.emplace(record.bytes.subspan(found.network_at), record.time, found.flow());
    } else if (found.kind != Dissected::Kind::datagram ||
               (!ports.empty() && std::ranges::count(ports, found.port) == 0)) {
      continue;
    } else if (!datagram) {
      ++cut_datagrams;
    }
    FlowTable::Entry* const entry = table.find(found);
    if (entry == nullptr) {
      ++unlisted;
      continue;
    }
    Flow& flow = entry->flow;
    ++flow.datagrams;
    flow.bytes += size;
    flow.sizes.add(size);
    flow.first = std::min(flow.first, record.time);
    flow.last = std::max(flow.last, record.time);
    if (datagram) finder.add(entry->channel, *datagram);
  }
  name = reader.file().name();
  damaged = reader.file().damaged();
  unjoined = reader.selector().take_counts().malformed - cut_datagrams;
  if (packets > 0) duration = last - first;
  streams = finder.finish();
  flows = table.take_flows();
}

}  // namespace headrace::inspect
