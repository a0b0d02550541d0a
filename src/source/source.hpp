// What the rest of the program knows of a source. CONTRIBUTING.md shows how to add one.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "machine/cores.hpp"
#include "machine/finding.hpp"
#include "pattern/pattern_packets.hpp"
#include "source/feed.hpp"
#include "source/packet/packet_selector.hpp"
#include "source/udp/udp_socket.hpp"

namespace headrace {

/// The relay's choices for this machine, which a source needs to make its feeds.
struct FeedContext {
  const Layout& layout;
  /// Null unless the layout can carry the test pattern.
  std::shared_ptr<const PatternPackets> pattern;
  /// The GPU that will read the payloads, if any.
  std::optional<int> gpu;
  /// The kind and size of each feed's ring.
  MemoryKind memory;
  std::size_t ring_bytes;
  /// How often a quiet live feed must report that time has passed, so that frames can time out.
  Duration tick;
};

using Feeds = std::vector<std::unique_ptr<Feed>>;

/// Where `headrace send` must send packets for a source to receive them.
struct SendTarget {
  struct Raw {
    std::string interface;
    PacketFilter filter;
  };

  std::vector<Address> addresses;
  UdpOptions udp;
  /// If set, the packets go as raw Ethernet frames, and the members above are unused.
  std::optional<Raw> raw;
};

/// A device that the relay's threads should run near.
struct NearDevice {
  std::string name;
  /// An interface's name or a PCI address, as `Topology::around` takes it.
  std::string id;

  /// Takes a network interface, with or without a suffix such as ":1".
  static NearDevice nic(const std::string& name) { return {name, name.substr(0, name.find(':'))}; }
};

/// The `source` section of a pipeline file, read and checked. A Source opens nothing itself: it
/// makes a feed for each receive thread, and the relay opens those.
class Source {
 public:
  virtual ~Source() = default;

  /// The pace of all its feeds.
  [[nodiscard]] virtual Feed::Pace pace() const = 0;
  [[nodiscard]] bool is_live() const { return pace() == Feed::Pace::live; }
  /// From 1 to kMaxPorts.
  [[nodiscard]] virtual std::uint32_t feed_count() const = 0;
  /// How many times `FeedContext::ring_bytes` its feeds allocate.
  [[nodiscard]] std::uint32_t ring_count() const { return std::max(feed_count(), thread_count()); }
  /// For `run --check`, such as "udp 127.0.0.1:4096".
  [[nodiscard]] virtual std::string describe() const = 0;
  /// Returns `feed_count()` feeds. Throws InputError if this machine cannot provide them.
  [[nodiscard]] virtual Feeds make_feeds(const FeedContext& context) const = 0;

  // A source overrides the rest only where the default does not suit it.

  /// How many threads read its feeds. If there are fewer than feeds, feed i is read by thread i
  /// modulo this number. If there are more, the feeds start the others themselves.
  [[nodiscard]] virtual std::uint32_t thread_count() const { return feed_count(); }
  [[nodiscard]] virtual std::size_t max_ring_bytes() const { return 64 * kGiB; }
  /// The devices that its packets come through, the most important first.
  [[nodiscard]] virtual std::vector<NearDevice> devices() const { return {}; }
  /// The cores on which a driver polls without pause, which the relay's threads should avoid.
  [[nodiscard]] virtual Cores busy_cores() const { return {}; }
  /// Returns nothing if `headrace send` cannot reach the source.
  [[nodiscard]] virtual std::optional<SendTarget> send_target() const { return std::nullopt; }
  /// Whether it makes the test pattern itself, and so needs `FeedContext::pattern`.
  [[nodiscard]] virtual bool plays_pattern() const { return false; }
  /// Whether packets reach its feeds at random, so that comparing their losses says nothing.
  [[nodiscard]] virtual bool spreads_at_random() const { return false; }
  /// What to check when no packet has arrived on the feed of that name. It may be empty.
  [[nodiscard]] virtual std::string silence_hint(const std::string& /*feed*/) const { return {}; }
  /// Throws InputError if packets would arrive where that GPU, or else the CPU, cannot read them.
  virtual void check_memory(std::optional<int> /*gpu*/) const {}
  /// Adds findings for `headrace doctor --pipeline`. `pattern` may be null.
  virtual void diagnose(const PatternPackets* /*pattern*/, doctor::Findings& /*findings*/) const {}
};

}  // namespace headrace
