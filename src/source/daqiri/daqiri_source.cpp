// The `daqiri` source: the receive queues of NVIDIA's DAQIRI, which its own file configures.
#include <fmt/ranges.h>

#include <algorithm>

#include "core/fragment.hpp"
#include "machine/network.hpp"
#include "source/daqiri/daqiri_queue.hpp"
#include "source/packet/filter_keys.hpp"
#include "source/packet/queue_feed.hpp"
#include "source/source_table.hpp"

namespace headrace {
namespace {

bool has_free_huge_pages() {
  return std::ranges::any_of(entries_of("/sys/kernel/mm/hugepages"), [](const auto& size) {
    const std::string count = first_line(size / "free_hugepages");
    return !count.empty() && count != "0";
  });
}

bool needs_huge_pages(const DaqiriDriver::Setup& setup) {
  bool needs = setup.engine == DaqiriDriver::Engine::dpdk;
  for (const auto& interface : setup.interfaces) {
    for (const auto& queue : interface.queues)
      needs |= std::ranges::any_of(queue.segments, &DaqiriDriver::Region::huge_pages);
  }
  return needs;
}

class DaqiriSource final : public Source {
 public:
  explicit DaqiriSource(DaqiriOptions options) : options_(std::move(options)) {}

  [[nodiscard]] Feed::Pace pace() const override { return Feed::Pace::live; }
  [[nodiscard]] std::uint32_t feed_count() const override { return options_.queue_count(); }
  [[nodiscard]] std::string describe() const override {
    return fmt::format("daqiri {} on {} queue(s)", options_.file.string(), feed_count());
  }

  [[nodiscard]] Feeds make_feeds(const FeedContext& context) const override {
    Feeds feeds;
    for (auto& queue : make_daqiri_queues(options_))
      feeds.push_back(make_queue_feed(std::move(queue), options_.filter, context));
    return feeds;
  }

  [[nodiscard]] std::vector<NearDevice> devices() const override {
    std::vector<NearDevice> nics;
    if (options_.sockets) return nics;
    for (const auto& interface : options_.interfaces)
      nics.push_back({interface.name, interface.address});
    return nics;
  }

  [[nodiscard]] Cores busy_cores() const override {
    Cores cores;
    for (const auto& interface : options_.setup.interfaces) {
      for (const auto& queue : interface.queues) {
        if (queue.core && !options_.sockets) cores.insert(*queue.core);
      }
    }
    return cores;
  }

  void diagnose(const PatternPackets* /*pattern*/, doctor::Findings& findings) const override {
    if (!needs_huge_pages(options_.setup)) return;
    if (has_free_huge_pages()) {
      findings.push_back({"pipeline-huge-pages", doctor::Level::ok, "DAQIRI has free huge pages"});
    } else {
      findings.push_back({"pipeline-huge-pages", doctor::Level::warning,
                          "No huge pages are free. DAQIRI's DPDK engine needs them whatever its "
                          "regions are, and so does a region of kind huge",
                          "sudo sysctl -w vm.nr_hugepages=2048"});
    }
  }

  [[nodiscard]] std::optional<SendTarget> send_target() const override {
    if (!options_.sockets) return std::nullopt;
    SendTarget target;
    for (const auto& interface : options_.interfaces)
      target.addresses.push_back(DaqiriOptions::address_of(interface));
    return target;
  }

  void check_memory(std::optional<int> gpu) const override {
    for (const auto& interface : options_.interfaces) {
      for (const auto& queue : interface.queues) {
        for (const auto& region : queue.segments) {
          if (region.memory != MemoryKind::device || gpu == region.affinity) continue;
          reject(
              "{0}: queue {1} of {2} receives into the memory of GPU {3}; set compute.device: "
              "cuda:{3}, or give the region another kind",
              options_.file.string(), queue.id, interface.name, region.affinity);
        }
      }
    }
  }

 private:
  DaqiriOptions options_;
};

using Interface = DaqiriDriver::Interface;

std::vector<Interface> choose_interfaces(const Setting& source, std::vector<Interface> all) {
  std::erase_if(all, [](const Interface& interface) { return interface.queues.empty(); });
  if (all.empty()) source.find("config")->refuse("no interface in it has `rx.queues`");
  std::vector<std::string> names;
  names.reserve(all.size());
  for (const Interface& interface : all) names.push_back(interface.name);
  if (all.size() == 1 && source.find("interface") == nullptr) return all;

  std::vector<Interface> chosen;
  const Setting& listed = source.require("interface", names.front());
  for (const Setting& item : listed.items()) {
    auto found = std::ranges::find(all, item.text(), &Interface::name);
    if (found == all.end()) found = std::ranges::find(all, item.text(), &Interface::address);
    if (found == all.end())
      item.refuse(fmt::format("DAQIRI's file receives only on: {}", fmt::join(names, ", ")));
    if (std::ranges::count(chosen, found->name, &Interface::name) > 0)
      item.refuse("it is listed twice");
    chosen.push_back(*found);
  }
  if (chosen.empty()) listed.refuse("it has no value; give one");
  return chosen;
}

void choose_queues(const Setting& listed, Interface& interface) {
  std::vector<DaqiriDriver::Queue> chosen;
  std::vector<int> ids;
  ids.reserve(interface.queues.size());
  for (const auto& queue : interface.queues) ids.push_back(queue.id);
  for (const Setting& item : listed.items()) {
    const auto id = static_cast<int>(item.count(0, 65535));
    const auto found = std::ranges::find(interface.queues, id, &DaqiriDriver::Queue::id);
    if (found == interface.queues.end())
      item.refuse(fmt::format("the queues of {} are: {}", interface.name, fmt::join(ids, ", ")));
    if (std::ranges::count(chosen, id, &DaqiriDriver::Queue::id) > 0)
      item.refuse("it is listed twice");
    chosen.push_back(*found);
  }
  if (chosen.empty()) listed.refuse("it has no value; give one, or remove the key");
  interface.queues = chosen;
}

/// Reads `config`, `interface` and `queues`, and has DAQIRI read its own file.
DaqiriOptions read_daqiri_file(const Setting& source, const std::filesystem::path& folder) {
  DaqiriDriver* const driver = source.find("type")->with_location([] { return &daqiri_driver(); });
  const Setting& file = source.require("config", "daqiri.yaml");
  DaqiriOptions daqiri{folder / file.text()};
  if (std::error_code ignored; !std::filesystem::is_regular_file(daqiri.file, ignored))
    file.refuse(fmt::format("there is no file {}", daqiri.file.string()));
  const auto setup = driver->read(daqiri.file);
  if (!setup) file.refuse("DAQIRI cannot read it; its messages above say why");
  if (setup->stream == DaqiriDriver::Stream::other)
    file.refuse("it must receive packets: `stream_type: raw`, or `socket` with udp:// addresses");
  daqiri.sockets = setup->stream == DaqiriDriver::Stream::udp;
  daqiri.setup = *setup;
  for (Interface& interface : daqiri.setup.interfaces) {
    // The socket engine fills only the first queue.
    if (daqiri.sockets && !interface.queues.empty()) interface.queues.resize(1);
  }
  daqiri.interfaces = choose_interfaces(source, daqiri.setup.interfaces);

  for (Interface& interface : daqiri.interfaces) {
    if (const Setting* queues = source.find("queues")) choose_queues(*queues, interface);
    if (interface.reorders)
      file.refuse(fmt::format("remove the reorder_configs of {}: Headrace assembles the frames",
                              interface.name));
    for (const auto& queue : interface.queues) {
      if (daqiri.sockets || (!queue.segments.empty() && queue.segments.size() <= 2)) continue;
      file.refuse(fmt::format("queue {} of {} needs one memory region, or two for headers and data",
                              queue.id, interface.name));
    }
  }
  if (daqiri.queue_count() > kMaxPorts)
    file.refuse(fmt::format("choose up to {} queues with source.queues", kMaxPorts));
  return daqiri;
}

std::unique_ptr<Source> read_daqiri(const SourceRequest& request) {
  const Setting& source = request.setting;
  DaqiriOptions daqiri = read_daqiri_file(source, request.folder);
  if (daqiri.sockets) {
    source.forbid(
        {"port", "from", "group", "vlan", "ethertype"},
        "DAQIRI's socket engine gives only payloads, with no headers to filter by; remove it");
  }
  if (request.counts_by_arrival() && daqiri.queue_count() > 1)
    source.refuse("`sequence: arrival` needs one queue, since several have no common order");
  daqiri.filter = read_filter(source);
  daqiri.trusts_nic_clock = reads_nic_clock(source);
  if (daqiri.trusts_nic_clock &&
      (daqiri.sockets || !std::ranges::all_of(daqiri.interfaces, &Interface::stamps))) {
    source.find("timestamps")
        ->refuse(daqiri.sockets ? "DAQIRI's socket engine gives no stamps; use a udp source"
                                : "DAQIRI gives no stamps unless its file has "
                                  "`hardware_timestamps: true` under `rx`");
  }
  return std::make_unique<DaqiriSource>(std::move(daqiri));
}

}  // namespace

SourceType source_types::daqiri() {
  return {
      {"config", "interface", "queues", "port", "from", "group", "vlan", "ethertype", "timestamps"},
      read_daqiri};
}

}  // namespace headrace
