// The `ethernet` source: raw frames from the kernel's packet rings.
#include <algorithm>

#include "source/ethernet/ethernet_queue.hpp"
#include "source/ethernet/packet_socket.hpp"
#include "source/network_checks.hpp"
#include "source/nic_clock.hpp"
#include "source/packet/filter_keys.hpp"
#include "source/packet/queue_feed.hpp"
#include "source/privileges.hpp"
#include "source/source_table.hpp"

namespace headrace {
namespace {

class EthernetSource final : public Source {
 public:
  explicit EthernetSource(EthernetOptions options) : options_(std::move(options)) {}

  [[nodiscard]] Feed::Pace pace() const override { return Feed::Pace::live; }
  [[nodiscard]] std::uint32_t feed_count() const override { return options_.threads; }
  [[nodiscard]] std::string describe() const override {
    return fmt::format("ethernet {} on {} thread(s)", options_.interface, options_.threads);
  }

  [[nodiscard]] Feeds make_feeds(const FeedContext& context) const override {
    Feeds feeds;
    for (auto& queue : make_ethernet_queues(options_, context.ring_bytes, context.gpu)) {
      // Where payloads are read in the kernel's ring, the feed's own ring holds few of them.
      const bool in_place = !context.gpu || queue->traits().memory[0] == MemoryKind::pinned;
      FeedContext own = context;
      if (in_place) own.ring_bytes = std::max(Feed::kMinRingBytes, context.ring_bytes / 2);
      feeds.push_back(make_queue_feed(std::move(queue), options_.filter, own));
    }
    return feeds;
  }

  /// The kernel counts a packet ring's bytes in 32 bits.
  [[nodiscard]] std::size_t max_ring_bytes() const override { return 2 * kGiB; }
  [[nodiscard]] std::vector<NearDevice> devices() const override {
    return {NearDevice::nic(options_.interface)};
  }
  [[nodiscard]] std::optional<SendTarget> send_target() const override {
    return SendTarget{.raw = {{options_.interface, options_.filter}}};
  }
  [[nodiscard]] bool spreads_at_random() const override {
    return options_.fan_out() == FanOut::at_random;
  }

  void diagnose(const PatternPackets* pattern, doctor::Findings& findings) const override {
    const Link link(options_.interface);
    if (options_.nic_stamps) require_nic_stamps(link.name);
    doctor::check_mtu(pattern, link.name, link.mtu, options_.filter.ether_type ? 0 : 28, findings);
    try {
      make_packet_socket();
      findings.push_back(
          {"pipeline-raw", doctor::Level::ok, "It may read raw frames from " + link.name});
    } catch (const InputError&) {
      findings.push_back({"pipeline-raw", doctor::Level::error,
                          "An ethernet source needs CAP_NET_RAW", how_to_grant({"net_raw"})});
    }
  }

 private:
  EthernetOptions options_;
};

std::unique_ptr<Source> read_ethernet(const SourceRequest& request) {
  const Setting& source = request.setting;
  const Layout& layout = request.layout;
  const Setting& interface = source.require("interface", "eth1");
  if (interface.text().empty()) interface.refuse("it has no value; `ip link` lists the interfaces");
  interface.as(interface_index);
  EthernetOptions ethernet{interface.text(), read_filter(source)};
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
  if (const Setting* promiscuous = source.find("promiscuous"))
    ethernet.promiscuous = promiscuous->flag();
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
