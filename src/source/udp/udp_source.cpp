// The `udp` source: a socket and a feed for each address, whatever the number of threads.
#include <algorithm>
#include <set>

#include "machine/network.hpp"
#include "source/network_checks.hpp"
#include "source/packet/filter_keys.hpp"
#include "source/source_table.hpp"
#include "source/udp/udp_feed.hpp"

namespace headrace {
namespace {

class UdpSource final : public Source {
 public:
  UdpSource(std::vector<Address> listen, UdpOptions options, std::uint32_t threads)
      : listen_(std::move(listen)), options_(std::move(options)), threads_(threads) {}

  [[nodiscard]] Feed::Pace pace() const override { return Feed::Pace::live; }
  [[nodiscard]] std::uint32_t feed_count() const override {
    return static_cast<std::uint32_t>(listen_.size());
  }
  [[nodiscard]] std::uint32_t thread_count() const override { return threads_; }

  [[nodiscard]] std::string describe() const override {
    std::string text = "udp";
    for (const Address& address : listen_) text += " " + address.text();
    if (threads_ != feed_count()) text += fmt::format(" on {} thread(s)", threads_);
    return text;
  }

  [[nodiscard]] Feeds make_feeds(const FeedContext& context) const override {
    Feeds feeds;
    std::set<std::string> watched;
    std::vector<std::shared_ptr<SocketWait>> waits(threads_);
    for (auto& wait : waits) wait = std::make_shared<SocketWait>(context.tick);
    for (const Address& address : listen_) {
      // If the threads do not divide evenly, the first addresses get one more.
      const std::size_t threads = divide_up(ring_count() - feeds.size(), listen_.size());
      auto feed = std::make_unique<UdpFeed>(
          address, UdpFeed::Options{options_, waits[feeds.size() % threads_], context.memory,
                                    context.ring_bytes, threads});
      const std::string interface = NearDevice::nic(receiving_interface(address, options_)).id;
      const bool first = watched.insert(interface).second;
      // Each multicast socket has a membership of its own to renew.
      if (!interface.empty() && (first || address.is_multicast())) feed->watch(interface, first);
      feeds.push_back(std::move(feed));
    }
    return feeds;
  }

  [[nodiscard]] std::vector<NearDevice> devices() const override {
    std::vector<NearDevice> nics{NearDevice::nic(options_.interface)};
    for (const Address& address : listen_) nics.push_back(NearDevice::nic(interface_with(address)));
    return nics;
  }

  [[nodiscard]] std::optional<SendTarget> send_target() const override {
    return SendTarget{listen_, options_};
  }

  [[nodiscard]] std::string silence_hint(const std::string& feed) const override {
    return fmt::format("no packet arrived on {}; check the sender's destination, and any firewall",
                       feed);
  }

  void diagnose(const PatternPackets* pattern, doctor::Findings& findings) const override {
    for (const Address& address : listen_) {
      doctor::check_address("source.listen", address, SOCK_DGRAM, findings);
      const std::string interface =
          address.is_multicast() ? options_.interface : interface_with(address);
      if (interface.empty() && address.as_destination().is_loopback()) {
        findings.push_back({"pipeline-mtu", doctor::Level::warning,
                            fmt::format("source.listen {} names no interface, so its MTU is not "
                                        "checked, and threads are not bound to cores near it",
                                        address.text()),
                            "ip -brief address  # listen on the one that faces the instrument"});
      }
      doctor::check_mtu(pattern, interface, interface.empty() ? 0 : mtu_of(interface),
                        address.is_v6() ? 48 : 28, findings);
    }
  }

 private:
  std::vector<Address> listen_;
  UdpOptions options_;
  std::uint32_t threads_;
};

std::uint32_t read_udp_threads(const SourceRequest& request, std::size_t addresses) {
  const Setting* const setting = request.setting.find("threads");
  const auto threads = setting != nullptr ? setting->count_or_auto(1, kMaxPorts) : std::nullopt;
  if (!threads) return static_cast<std::uint32_t>(addresses);
  if (*threads > 1 && request.counts_by_arrival()) {
    setting->refuse(
        "`sequence: arrival` needs one thread, since packets that arrive within one tick of the "
        "clock could change places unnoticed");
  }
  return *threads;
}

std::unique_ptr<Source> read_udp(const SourceRequest& request) {
  const Setting& source = request.setting;
  const Setting& listen = source.require("listen", "127.0.0.1:4096");
  std::vector<Address> addresses = read_addresses(listen, Address::parse_range, kMaxPorts);
  if (request.counts_by_arrival() && addresses.size() > 1) {
    listen.refuse("`sequence: arrival` needs one address, since several have no common order");
  }
  UdpOptions options{.from = read_senders(source, addresses)};
  if (const Setting* interface = source.find("interface")) {
    if (std::ranges::none_of(addresses, &Address::is_multicast)) {
      interface->refuse(
          "it is only for multicast; for unicast, put the interface's address in `listen`");
    }
    interface->as(interface_index);
    options.interface = interface->text();
  }
  if (const Setting* buffer = source.find("socket_buffer")) {
    options.socket_buffer = buffer->size(4 * kKiB, 1023 * kMiB);
  }
  if (const Setting* offload = source.find("offload")) options.offload = offload->flag();
  const std::uint32_t threads = read_udp_threads(request, addresses.size());
  return std::make_unique<UdpSource>(std::move(addresses), std::move(options), threads);
}

}  // namespace

SourceType source_types::udp() {
  SourceType type({"listen", "threads", "from", "interface", "socket_buffer", "offload"}, read_udp);
  type.hints = {{"port", "ports and groups go in `listen`"},
                {"group", "ports and groups go in `listen`"}};
  return type;
}

}  // namespace headrace
