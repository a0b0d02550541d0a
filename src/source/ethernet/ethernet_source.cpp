// The `ethernet` source: raw frames from the kernel's packet rings.
#include <algorithm>

#include "source/ethernet/ethernet_queue.hpp"
#include "source/ethernet/packet_socket.hpp"
#include "source/nic_clock.hpp"
#include "source/packet/filter_keys.hpp"
#include "source/packet/queue_feed.hpp"
#include "source/packet/raw_source.hpp"
#include "source/privileges.hpp"
#include "source/source_table.hpp"

namespace headrace {
namespace {

class EthernetSource final : public RawSource<EthernetOptions> {
 public:
  using RawSource::RawSource;

  [[nodiscard]] std::string describe() const override {
    return fmt::format("ethernet {} on {} thread(s)", options().interface, options().threads);
  }

  [[nodiscard]] Feeds make_feeds(const FeedContext& context) const override {
    Feeds feeds;
    for (auto& queue : make_ethernet_queues(options(), context.ring_bytes, context.gpu)) {
      // Where payloads are read in the kernel's ring, the feed's own ring holds few of them.
      const bool in_place = !context.gpu || queue->traits().memory[0] == MemoryKind::pinned;
      FeedContext own = context;
      if (in_place) own.ring_bytes = std::max(Feed::kMinRingBytes, context.ring_bytes / 2);
      feeds.push_back(make_queue_feed(std::move(queue), options().filter, own));
    }
    return feeds;
  }

  [[nodiscard]] bool spreads_at_random() const override {
    return options().fan_out() == FanOut::at_random;
  }

  void diagnose(const PatternPackets* pattern, doctor::Findings& findings) const override {
    const Link link(options().interface);
    if (options().nic_stamps) require_nic_stamps(link.name);
    check_mtu(pattern, link.mtu, findings);
    try {
      make_packet_socket();
      findings.push_back(
          {"pipeline-raw", doctor::Level::ok, "It may read raw frames from " + link.name});
    } catch (const InputError&) {
      findings.push_back({"pipeline-raw", doctor::Level::error,
                          "An ethernet source needs CAP_NET_RAW", how_to_grant({"net_raw"})});
    }
  }
};

std::unique_ptr<Source> read_ethernet(const SourceRequest& request) {
  const Setting& source = request.setting;
  const Layout& layout = request.layout;
  EthernetOptions ethernet{read_raw_options(source)};
  if (!request.counts_by_arrival() && !ethernet.filter.ports.empty())
    ethernet.threads = static_cast<std::uint32_t>(ethernet.filter.ports.size());
  if (const Setting* threads = source.find("threads")) {
    const std::uint32_t by_port = ethernet.threads;
    ethernet.threads = threads->count_or_auto(1, kMaxPorts).value_or(by_port);
    const std::size_t in_order =
        request.counts_by_arrival() ? 1
                                    : std::max<std::size_t>(by_port, ethernet.filter.groups.size());
    if (ethernet.threads > in_order &&
        (!layout.can_be_spread() || layout.spec().code.needs_order)) {
      threads->refuse(fmt::format(
          "this layout needs each port's packets in order, on one thread; give {} at most",
          in_order));
    }
  }
  ethernet.nic_stamps = reads_nic_clock(source);
  return std::make_unique<EthernetSource>(std::move(ethernet));
}

}  // namespace

SourceType source_types::ethernet() {
  return {{"interface", "port", "from", "group", "vlan", "ethertype", "threads", "promiscuous",
           "timestamps"},
          read_ethernet};
}

}  // namespace headrace
