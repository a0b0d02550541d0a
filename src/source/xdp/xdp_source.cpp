// The `xdp` source: raw frames that bypass the kernel's network stack, through AF_XDP.
#include <linux/if_ether.h>

#include <algorithm>

#include "source/packet/filter_keys.hpp"
#include "source/packet/queue_feed.hpp"
#include "source/packet/raw_source.hpp"
#include "source/source_table.hpp"
#include "source/xdp/xdp_checks.hpp"
#include "source/xdp/xdp_queue.hpp"

namespace headrace {
namespace {

// A layout that reads further than this has most of each packet copied into the feed's ring.
constexpr std::uint32_t kUsualHeaderBytes = 1024;

class XdpSource final : public RawSource<XdpOptions> {
 public:
  using RawSource::RawSource;

  [[nodiscard]] std::string describe() const override {
    return fmt::format("xdp {} on {} queue(s)", options().interface, options().threads);
  }

  [[nodiscard]] Feeds make_feeds(const FeedContext& context) const override {
    FeedContext own = context;
    if (context.layout.max_bytes_read() <= kUsualHeaderBytes)
      own.ring_bytes = std::max(Feed::kMinRingBytes, context.ring_bytes / 8);
    Feeds feeds;
    for (auto& queue : make_xdp_queues(options(), context.memory, context.ring_bytes))
      feeds.push_back(make_queue_feed(std::move(queue), options().filter, own));
    return feeds;
  }

  /// The NIC chooses a packet's queue by a hash of its addresses and ports.
  [[nodiscard]] bool spreads_at_random() const override { return options().threads > 1; }

  void diagnose(const PatternPackets* pattern, doctor::Findings& findings) const override {
    const Link link(options().interface);
    check_mtu(pattern, link.mtu, findings);
    diagnose_xdp(options(), findings);
  }
};

std::unique_ptr<Source> read_xdp(const SourceRequest& request) {
  const Setting& source = request.setting;
  XdpOptions xdp{read_raw_options(source)};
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
