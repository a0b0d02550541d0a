// The `udp` source: a feed for each socket, whatever the number of threads.
#include <fmt/ranges.h>

#include <algorithm>
#include <map>
#include <set>
#include <tuple>

#include "machine/network.hpp"
#include "source/multicast.hpp"
#include "source/network_checks.hpp"
#include "source/packet/filter_keys.hpp"
#include "source/source_table.hpp"
#include "source/udp/udp_feed.hpp"

namespace headrace {
namespace {

/// The addresses that each socket receives.
using SocketAddresses = std::vector<std::vector<Address>>;

/// A socket is one of the assembler's ports, which may run at different speeds, so each address has
/// its own if there are enough. Otherwise the groups of one port and interface share sockets.
SocketAddresses divide_among_sockets(const std::vector<Address>& addresses,
                                     const UdpOptions& options) {
  SocketAddresses sockets;
  std::map<std::tuple<int, std::uint16_t, std::string>, std::vector<Address>> alike;
  for (const Address& address : addresses) {
    if (addresses.size() <= kMaxPorts || !address.is_multicast()) {
      sockets.push_back({address});
    } else {
      alike[{address.family(), address.port(), receiving_interface(address, options)}].push_back(
          address);
    }
  }
  for (const auto& [key, groups] : alike) {
    std::span rest(groups);
    for (std::size_t left = divide_up(groups.size(), kGroupsPerSocket); left > 0; --left) {
      const auto share = rest.first(divide_up(rest.size(), left));
      sockets.emplace_back(share.begin(), share.end());
      rest = rest.subspan(share.size());
    }
  }
  return sockets;
}

class UdpSource final : public Source {
 public:
  UdpSource(std::vector<Address> listen, SocketAddresses sockets, UdpOptions options,
            std::uint32_t threads)
      : listen_(std::move(listen)),
        sockets_(std::move(sockets)),
        options_(std::move(options)),
        threads_(threads) {}

  [[nodiscard]] Feed::Pace pace() const override { return Feed::Pace::live; }
  [[nodiscard]] std::uint32_t feed_count() const override {
    return static_cast<std::uint32_t>(sockets_.size());
  }
  [[nodiscard]] std::uint32_t thread_count() const override { return threads_; }

  [[nodiscard]] std::string describe() const override {
    std::string text = fmt::format("udp {}", fmt::join(range_texts(listen_), " "));
    if (sockets_.size() < listen_.size()) text += fmt::format(" in {} sockets", sockets_.size());
    if (threads_ != listen_.size()) text += fmt::format(" on {} thread(s)", threads_);
    return text;
  }

  [[nodiscard]] Feeds make_feeds(const FeedContext& context) const override {
    check_nic_stamps();
    Feeds feeds;
    std::set<std::string> watched;
    std::vector<std::shared_ptr<SocketWait>> waits(threads_);
    for (auto& wait : waits) wait = std::make_shared<SocketWait>(context.tick);
    for (const std::vector<Address>& addresses : sockets_) {
      // If the threads do not divide evenly, the first sockets get one more.
      const std::size_t threads = divide_up(ring_count() - feeds.size(), sockets_.size());
      auto feed = std::make_unique<UdpFeed>(
          addresses, UdpFeed::Options{options_, waits[feeds.size() % threads_], context.memory,
                                      context.ring_bytes, threads});
      const std::string interface = interface_of(addresses);
      const bool first = watched.insert(interface).second;
      // Each multicast socket has memberships of its own to renew.
      if (!interface.empty() && (first || addresses.front().is_multicast()))
        feed->watch(interface, first);
      feeds.push_back(std::move(feed));
    }
    return feeds;
  }

  [[nodiscard]] std::vector<NearDevice> devices() const override {
    std::vector<NearDevice> nics{NearDevice::nic(options_.interface)};
    for (const auto& addresses : sockets_)
      nics.push_back(NearDevice::nic(interface_with(addresses.front())));
    return nics;
  }

  [[nodiscard]] std::optional<SendTarget> send_target() const override {
    return SendTarget{listen_, options_};
  }

  [[nodiscard]] std::string silence_hint(const std::string& feed) const override {
    const bool names_senders =
        !options_.from.empty() && std::ranges::any_of(listen_, &Address::is_multicast);
    return fmt::format(
        "no packet arrived on {}; check the sender's destination, {}and any firewall", feed,
        names_senders ? "source.from (a group's other senders are not seen), " : "");
  }

  void diagnose(const PatternPackets* pattern, doctor::Findings& findings) const override {
    check_nic_stamps();
    for (const std::vector<Address>& addresses : sockets_) {
      const Address& address = addresses.front();
      doctor::check_address("source.listen", address_to_bind(addresses, options_.interface),
                            SOCK_DGRAM, findings);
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
  [[nodiscard]] std::string interface_of(const std::vector<Address>& addresses) const {
    return NearDevice::nic(receiving_interface(addresses.front(), options_)).id;
  }

  void check_nic_stamps() const {
    if (!options_.nic_stamps) return;
    for (const std::vector<Address>& addresses : sockets_) {
      const std::string interface = interface_of(addresses);
      if (interface.empty()) {
        reject(
            "source.timestamps: {} belongs to no one NIC; listen on the NIC's own address, or for "
            "a group, set source.interface",
            addresses.front().text());
      }
      require_nic_stamps(interface);
    }
  }

  std::vector<Address> listen_;
  SocketAddresses sockets_;
  UdpOptions options_;
  std::uint32_t threads_;
};

std::uint32_t read_udp_threads(const SourceRequest& request, std::size_t sockets) {
  const Setting* const setting = request.setting.find("threads");
  const auto threads = setting != nullptr ? setting->count_or_auto(1, kMaxPorts) : std::nullopt;
  if (!threads) return static_cast<std::uint32_t>(sockets);
  if (*threads > 1 && request.counts_by_arrival()) {
    setting->refuse(
        "`sequence: arrival` needs one thread, since packets that arrive within one tick of the "
        "clock could change places unnoticed");
  }
  return *threads;
}

void check_sockets(const Setting& listen, const SocketAddresses& sockets) {
  if (sockets.size() > kMaxPorts) {
    listen.refuse(fmt::format(
        "it needs {} sockets, and may have {}. Only multicast groups on the same port share one, "
        "up to {} each; use fewer ports, or an ethernet source",
        sockets.size(), kMaxPorts, kGroupsPerSocket));
  }
  for (const std::vector<Address>& shared : sockets) {
    if (shared.size() == 1 || shared.front().port() == 0) continue;
    for (const std::vector<Address>& other : sockets) {
      if (other.front().is_multicast() || other.front().port() != shared.front().port()) continue;
      listen.refuse(
          fmt::format("with more than {} addresses, groups take their port on every address, so {} "
                      "needs another port",
                      kMaxPorts, other.front().text()));
    }
  }
}

std::unique_ptr<Source> read_udp(const SourceRequest& request) {
  const Setting& source = request.setting;
  const Setting& listen = source.require("listen", "127.0.0.1:4096");
  std::vector<Address> addresses = read_addresses(listen, WithPorts::yes, kMaxListedAddresses);
  if (request.counts_by_arrival() && addresses.size() > 1) {
    listen.refuse("`sequence: arrival` needs one address, since several have no common order");
  }
  UdpOptions options{.from = read_senders(source, addresses),
                     .nic_stamps = reads_nic_clock(source)};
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
  SocketAddresses sockets = divide_among_sockets(addresses, options);
  check_sockets(listen, sockets);
  const std::uint32_t threads = read_udp_threads(request, sockets.size());
  return std::make_unique<UdpSource>(std::move(addresses), std::move(sockets), std::move(options),
                                     threads);
}

}  // namespace

SourceType source_types::udp() {
  SourceType type(
      {"listen", "threads", "from", "interface", "socket_buffer", "offload", "timestamps"},
      read_udp);
  type.hints = {{"port", "ports and groups go in `listen`"},
                {"group", "ports and groups go in `listen`"}};
  return type;
}

}  // namespace headrace
