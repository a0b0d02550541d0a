#include "relay/feeds.hpp"

#include <algorithm>

#include "compute/backend.hpp"
#include "source/capture/capture_feed.hpp"
#include "source/packet/queue_feed.hpp"
#include "source/udp/udp_feed.hpp"

namespace headrace {
namespace {

struct FeedMaker {
  const Config& config;
  const Plan& plan;
  std::vector<std::unique_ptr<Feed>> feeds;

  [[nodiscard]] Duration tick() const {
    return std::clamp<Duration>(config.timeout / 8, 1ms, 50ms);
  }

  void operator()(const UdpSource& udp) {
    for (const Address& address : udp.listen) {
      feeds.push_back(std::make_unique<UdpFeed>(address, udp.options, udp.from, tick(),
                                                plan.packet_memory, plan.ring_bytes));
    }
  }

  void operator()(const CaptureSource& capture) {
    feeds.push_back(std::make_unique<CaptureFeed>(capture.path, capture.filter, plan.packet_memory,
                                                  plan.ring_bytes));
  }

  void operator()(const GeneratorOptions& generator) {
    const std::uint64_t epoch = fresh_epoch();
    for (std::uint32_t index = 0; index < generator.threads; ++index) {
      feeds.push_back(std::make_unique<GeneratorFeed>(config.pattern, generator, index, epoch,
                                                      plan.packet_memory, plan.ring_bytes));
    }
  }

  void operator()(const EthernetSource& ethernet) {
    for (auto& queue : make_ethernet_queues(ethernet, plan.ring_bytes, plan.gpu.has_value())) {
      const bool in_place = !plan.gpu || queue->traits().memory[0] == MemoryKind::pinned;
      lend(std::move(queue), ethernet.filter,
           in_place ? std::max(QueueFeed::kMinRingBytes, plan.ring_bytes / 2) : plan.ring_bytes);
    }
  }

  void operator()(const DaqiriSource& daqiri) {
    for (auto& queue : make_daqiri_queues(daqiri))
      lend(std::move(queue), daqiri.filter, plan.ring_bytes);
  }

  void lend(std::unique_ptr<PacketQueue> queue, const PacketFilter& filter,
            std::size_t ring_bytes) {
    QueueFeed::Options options{filter,
                               config.layout->max_bytes_read(),
                               config.layout->earliest_payload(),
                               tick(),
                               plan.packet_memory,
                               ring_bytes};
    if (plan.gpu && std::ranges::count(queue->traits().memory, MemoryKind::device) > 0)
      options.gather = make_cuda_gather(plan.gpu->index);
    feeds.push_back(std::make_unique<QueueFeed>(std::move(queue), std::move(options)));
  }
};

}  // namespace

std::vector<std::unique_ptr<Feed>> make_feeds(const Config& config, const Plan& plan) {
  FeedMaker maker{config, plan, {}};
  std::visit(maker, config.source);
  return std::move(maker.feeds);
}

}  // namespace headrace
