// The `xdp` source: raw frames that bypass the kernel's network stack, through AF_XDP.
#include <linux/if_ether.h>

#include <algorithm>

#include "source/network_checks.hpp"
#include "source/packet/filter_keys.hpp"
#include "source/packet/queue_feed.hpp"
#include "source/source_table.hpp"
#include "source/xdp/xdp_checks.hpp"
#include "source/xdp/xdp_queue.hpp"

namespace headrace {
namespace {

// A layout that reads further than this has most of each packet copied into the feed's ring.
constexpr std::uint32_t kUsualHeaderBytes = 1024;

class XdpSource final : public Source {
 public:
  explicit XdpSource(XdpOptions options) : options_(std::move(options)) {}

  [[nodiscard]] Feed::Pace pace() const override { return Feed::Pace::live; }
  [[nodiscard]] std::uint32_t feed_count() const override { return options_.threads; }
  [[nodiscard]] std::string describe() const override {
    return fmt::format("xdp {} on {} queue(s)", options_.interface, options_.threads);
  }

  [[nodiscard]] Feeds make_feeds(const FeedContext& context) const override {
    FeedContext own = context;
    if (context.layout.max_bytes_read() <= kUsualHeaderBytes)
      own.ring_bytes = std::max(Feed::kMinRingBytes, context.ring_bytes / 8);
    Feeds feeds;
    for (auto& queue : make_xdp_queues(options_, context.memory, context.ring_bytes))
      feeds.push_back(make_queue_feed(std::move(queue), options_.filter, own));
    return feeds;
  }

  [[nodiscard]] std::size_t max_ring_bytes() const override { return 2 * kGiB; }
  [[nodiscard]] std::vector<NearDevice> devices() const override {
    return {NearDevice::nic(options_.interface)};
  }
  [[nodiscard]] std::optional<SendTarget> send_target() const override {
    return SendTarget{.raw = {{options_.interface, options_.filter}}};
  }
  /// The NIC chooses a packet's queue by a hash of its addresses and ports.
  [[nodiscard]] bool spreads_at_random() const override { return options_.threads > 1; }

  void diagnose(const PatternPackets* pattern, doctor::Findings& findings) const override {
    const Link link(options_.interface);
    doctor::check_mtu(pattern, link.name, link.mtu, options_.filter.ether_type ? 0 : 28, findings);
    diagnose_xdp(options_, findings);
  }

 private:
  XdpOptions options_;
};

std::unique_ptr<Source> read_xdp(const SourceRequest& request) {
  const Setting& source = request.setting;
  const Setting& interface = source.require("interface", "eth1");
  if (interface.text().empty()) interface.refuse("it has no value; `ip link` lists the interfaces");
  interface.as(interface_index);
  XdpOptions xdp{interface.text(), read_filter(source)};
  const std::uint16_t type = xdp.filter.ether_type.value_or(0);
  if (type == kIpv4Type || type == kIpv6Type || type == ETH_P_ARP) {
    source.find("ethertype")
        ->refuse(
            "that would cut this machine off the network; select by `port`, or use an "
            "ethernet source, which takes only copies");
  }
  if (!request.counts_by_arrival())
    xdp.threads = std::min<std::uint32_t>(NicFacts(xdp.interface).queues, kMaxPorts);
  if (const Setting* threads = source.find("threads")) {
    xdp.threads = threads->count_or_auto(1, kMaxPorts).value_or(xdp.threads);
    if (xdp.threads > 1 && request.counts_by_arrival())
      threads->refuse("this layout numbers packets as they arrive, on one thread; give 1");
  }
  if (const Setting* promiscuous = source.find("promiscuous"))
    xdp.promiscuous = promiscuous->flag();
  if (reads_nic_clock(source)) {
    source.find("timestamps")
        ->refuse(
            "an xdp source stamps packets in the driver, and cannot read the NIC's clock; remove "
            "the key, or use an ethernet source");
  }
  if (const Setting* mode = source.find("mode"))
    xdp.mode = static_cast<XdpOptions::Mode>(mode->choice({"auto", "zero-copy", "copy"}));
  return std::make_unique<XdpSource>(std::move(xdp));
}

}  // namespace

SourceType source_types::xdp() {
  return {{"interface", "port", "from", "group", "vlan", "ethertype", "threads", "promiscuous",
           "timestamps", "mode"},
          read_xdp};
}

}  // namespace headrace
