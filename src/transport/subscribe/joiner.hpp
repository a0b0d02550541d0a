#pragma once

#include <atomic>
#include <functional>
#include <optional>
#include <vector>

#include "core/log.hpp"
#include "core/thread.hpp"
#include "transport/join/event_merger.hpp"
#include "transport/join/matcher.hpp"
#include "transport/join/part_copier.hpp"
#include "transport/subscribe/ready_queue.hpp"

namespace headrace {

/// A thread that takes the relays' batches from one ReadyQueue, and fills another with joined ones.
class Joiner {
 public:
  /// Throws InputError for options with which a join cannot work.
  static void check(const SubscriberOptions& options, const Joining& joining, std::size_t relays);

  /// `options` are the user's. If the join fails, it calls `close_readers` on its own thread.
  Joiner(ReadyQueue& parts, const SubscriberOptions& options, const Joining& joining,
         log::Logger logger, std::function<void()> close_readers);
  Joiner(Joiner&&) = delete;
  ~Joiner();

  /// It has one entry, for the joined stream.
  ReadyQueue& joined() { return joined_; }
  [[nodiscard]] SubscriberReport report() const;
  [[nodiscard]] std::vector<PartCounts> part_counts() const { return shared_counts_.get(); }

 private:
  struct Relay {
    std::string name;
    std::optional<RelayStream> announced;
    /// Whether `announced` is from a batch. A publisher's first frames may change its Welcome.
    bool settled = false;
    std::uint64_t reconnects = 0;
    std::weak_ptr<ConnectionState> connection;  // That of the last batch.
    Matcher::Presence presence = Matcher::Presence::down;
    std::uint64_t capacity = 0;
    std::uint64_t gaps = 0;
    bool held_up = false;
  };

  void run();
  /// Returns once every stream has ended and every part has gone, or the subscriber closes.
  void join();
  void read_statuses();
  void take_parts();
  void add(Batch batch);
  void announce(std::size_t relay, const StreamInfo& stream, std::optional<StreamOrigin> origin,
                bool settled);
  /// A publisher that has yet to name its fields is expected to be like the first relay that sent.
  [[nodiscard]] RelayStream expected_of(const Relay& relay, RelayStream announced) const;
  void warn_of_origin(const StreamOrigin& origin);
  /// Returns whether it has made a batch or an event, after which there may be more to do.
  bool make_batch();
  /// Turns a relay's event into one of the joined stream, which lies after the batches so far.
  void adopt_event(StreamItem& item, const JoinedStream& joined);
  void count(const Matcher::Step& step);
  void sleep();
  void explain(std::size_t relay, Matcher::Cause cause) const;

  ReadyQueue& parts_;
  const SubscriberOptions& options_;
  std::function<void()> close_readers_;
  ReadyQueue joined_;
  Wakeup parts_changed_;
  Guarded<std::vector<PartCounts>> shared_counts_;
  std::atomic<bool> closing_{false};

  // Only the joiner's thread uses the members below.
  log::Logger logger_;
  Seconds timeout_;
  std::vector<Relay> relays_;
  std::vector<PartCounts> counts_;
  std::optional<JoinedStream> stream_;
  std::optional<RelayStream> first_settled_;
  Matcher matcher_;
  PartCopier copier_;
  EventMerger events_;
  EventContext context_;
  std::uint64_t gaps_ = 0;             // Before the last joined frame.
  std::optional<Matcher::Step> step_;  // It is decided, but has yet to find room.
  std::optional<std::uint32_t> first_restarts_;
  bool parts_ended_ = false;
  bool held_up_ = false;
  std::optional<NamedThread> thread_;
};

}  // namespace headrace
