#pragma once

#include <atomic>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "core/guarded.hpp"
#include "core/spsc_queue.hpp"
#include "core/thread.hpp"
#include "layout/coalesce.hpp"
#include "layout/parser.hpp"
#include "source/feed.hpp"

namespace headrace {

/// A thread that reads one feed and parses its headers while they are in its cache. It hands the
/// engine small descriptors; the payloads stay in the feed's ring.
class Lane {
 public:
  struct ParsedBurst {
    std::size_t fragments;
    std::uint64_t ring_offset;
    std::optional<Time> drained;
  };

  struct Counters {
    PacketCounts packets;
    std::string first_filtered;
    std::string first_malformed;
    std::string feed_silence_hint;
    /// For a feed that mixes ports: by index, each one's number and its packets that parsed.
    std::vector<std::pair<std::uint16_t, std::uint64_t>> ports;
  };

  /// `engine` is rung for each burst.
  Lane(std::unique_ptr<Feed> feed, Parser parser, std::uint16_t index, Doorbell& engine);
  Lane(Lane&&) = delete;
  ~Lane();

  /// The feed is open.
  void start();
  /// Ends it without waiting for room for what has arrived.
  void abandon();
  [[nodiscard]] bool finished() const { return finished_; }
  [[nodiscard]] bool failed() const { return thread_ && thread_->failed(); }
  void join() {
    if (thread_) thread_->join();
  }

  [[nodiscard]] Feed& feed() const { return *feed_; }
  [[nodiscard]] Counters counters() const { return shared_counters_.get(); }

  // The engine's end.
  SpscQueue<ParsedBurst>& bursts() { return bursts_; }
  SpscQueue<Fragment>& fragments() { return fragments_; }
  /// The kept fields of those fragments, one after the other.
  SpscQueue<std::uint64_t>& kept() { return kept_; }
  /// Whether packets will soon be lost unless the engine takes some.
  [[nodiscard]] bool under_pressure() const;

 private:
  void receive();
  [[nodiscard]] bool has_room();
  void parse(const Burst& burst);
  void count_rejected(ParseResult result);
  /// Returns the port's index.
  std::uint16_t count_for_port(std::uint16_t port);
  void share_counters();

  std::unique_ptr<Feed> feed_;
  Parser parser_;
  Coalescer coalescer_{parser_.layout()};
  const std::vector<std::size_t>& keep_;
  std::uint16_t index_;
  Doorbell& engine_;
  SpscQueue<ParsedBurst> bursts_{1U << 15U};
  std::size_t max_per_burst_;
  SpscQueue<Fragment> fragments_;
  SpscQueue<std::uint64_t> kept_;
  std::vector<Fragment> parsed_;
  std::vector<std::uint64_t> parsed_kept_;
  std::vector<ParseResult> warned_;
  Counters counters_;
  Guarded<Counters> shared_counters_;
  std::atomic<bool> abandoned_{false};
  std::atomic<bool> finished_{false};
  std::unique_ptr<NamedThread> thread_;
};

}  // namespace headrace
