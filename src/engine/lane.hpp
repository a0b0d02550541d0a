#pragma once

#include <atomic>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "core/guarded.hpp"
#include "core/spsc_queue.hpp"
#include "layout/parser.hpp"
#include "source/feed.hpp"

namespace headrace {

/// Reads one feed on a ReceiveThread, and parses the headers while they are still in its cache.
/// It passes small descriptors to the engine; the payloads stay in the feed's ring.
///
/// Three queues carry the descriptors, and they move in step. Each entry of `bursts` owns the next
/// `ParsedBurst::fragments` entries of `fragments`, and each of those owns `kept_sets` entries of
/// `kept` for every kept or agreed field. The lane pushes the burst last, so all that it owns is
/// there when the engine sees it. The engine pops the burst last, and when it takes only a part, it
/// shortens the burst (and perhaps a coalesced fragment) in the queue.
///
/// The lane reads only when the queues have room for a whole burst. Without room, a live feed soon
/// drops packets and counts them, and any other feed waits. A burst whose datagrams have very many
/// fragments takes several turns, and only the last of them frees its part of the ring.
class Lane {
 public:
  /// When there is no room, a live feed leaves packets in the kernel's buffer for this long. Then
  /// it reads and drops them, so that they are counted.
  static constexpr Duration kShedAfter = 5ms;

  struct ParsedBurst {
    std::size_t fragments;
    /// The ring is free up to here once this burst's payloads have been placed.
    std::uint64_t ring_offset;
    /// If set, every packet that arrived before this time has been queued.
    std::optional<Time> drained;
  };

  struct Counters {
    PacketCounts packets;
    std::string first_filtered;
    std::string first_malformed;
    std::string feed_silence_hint;
    /// For a feed that mixes ports: each port's number and its count of parsed packets, by index.
    std::vector<std::pair<std::uint16_t, std::uint64_t>> ports;
  };

  /// The lane notifies `engine` after each burst.
  Lane(std::unique_ptr<Feed> feed, Parser parser, std::uint16_t index, Doorbell& engine);
  Lane(Lane&&) = delete;

  /// Reads or sheds one burst. Returns false if the lane has to wait for room instead.
  bool take_turn();
  /// Tells the engine that no more will come. `take_turn` does so at the end of the feed.
  void finish();
  [[nodiscard]] bool finished() const { return finished_; }

  [[nodiscard]] Feed& feed() const { return *feed_; }
  [[nodiscard]] Counters counters() const { return shared_counters_.get(); }

  /// Unlike `counters`, these include every burst that is queued.
  [[nodiscard]] PacketCounts packets() const { return shared_packets_.get(); }
  /// Has the parser begin a run before the next burst that is read. Any thread may call it.
  void begin_run() { ++runs_wanted_; }

  // Only the engine thread may use these queues.
  SpscQueue<ParsedBurst>& bursts() { return bursts_; }
  SpscQueue<Fragment>& fragments() { return fragments_; }
  /// The kept fields of those fragments, one after the other.
  SpscQueue<std::uint64_t>& kept() { return kept_; }
  /// How many sets of kept fields a fragment owns.
  [[nodiscard]] std::size_t kept_sets(const Fragment& fragment) const {
    return parser_.layout().carries_every_packet_of(fragment) ? fragment.count : 1;
  }
  /// Whether packets will soon be lost unless the engine takes some.
  [[nodiscard]] bool under_pressure() const;

 private:
  void read();
  void shed();
  [[nodiscard]] bool has_room();
  [[nodiscard]] bool has_unparsed() const { return unparsed_ < burst_.datagrams.size(); }
  void begin_burst();
  void parse();
  /// Whether the datagram just parsed has the agreed fields of the fragment before it.
  [[nodiscard]] bool agrees_with_last() const;
  void count_rejected(ParseResult result);
  /// Counts a packet for this UDP port, and returns the port's index.
  std::uint16_t count_for_port(std::uint16_t port);
  void share_counters();

  std::unique_ptr<Feed> feed_;
  Parser parser_;
  std::uint16_t index_;
  Doorbell& engine_;
  SpscQueue<ParsedBurst> bursts_{1U << 15U};
  std::size_t max_per_burst_;
  SpscQueue<Fragment> fragments_;
  SpscQueue<std::uint64_t> kept_;
  Burst burst_;
  std::size_t unparsed_ = 0;       // The first datagram of `burst_` that has yet to be parsed.
  std::uint64_t burst_mark_ = 0;   // The ring's head after `burst_` was read.
  std::uint64_t queued_mark_ = 0;  // The mark of the burst that was queued last.
  bool feed_has_more_ = true;
  Time had_room_ = now();
  Ticker sharing_{20ms};
  Ticker idle_updates_{1ms};
  std::vector<Fragment> parsed_;
  std::vector<std::uint64_t> parsed_kept_;
  std::vector<ParseResult> warned_;
  Counters counters_;
  Guarded<Counters> shared_counters_;
  Guarded<PacketCounts> shared_packets_;
  std::atomic<std::uint64_t> runs_wanted_{0};
  std::uint64_t runs_begun_ = 0;
  std::atomic<bool> finished_{false};
};

}  // namespace headrace
