#pragma once

#include <atomic>
#include <memory>
#include <optional>
#include <string>
#include <variant>

#include "core/log.hpp"
#include "core/spinner.hpp"
#include "core/thread.hpp"
#include "discovery/resolver.hpp"
#include "transport/subscribe/gap_counter.hpp"
#include "transport/subscribe/ready_queue.hpp"
#include "transport/subscribe/relay_link.hpp"

namespace headrace {

using Destination = std::variant<HostPort, protocol::Invitation>;

/// A thread that fills the ReadyQueue from one relay, and reconnects when the connection is lost.
class RelayReader {
 public:
  /// What a reader leaves to the next one of the same address.
  struct History {
    GapCounter gaps;
    std::uint64_t connections = 0;
    std::uint64_t relay_id = 0;
    Time last_connected;
  };

  struct Followed {
    History history;
    std::vector<std::string> names;  ///< Those that the subscriber follows.
  };

  /// `offers` is null unless the subscriber has DecideInNext.
  ///
  /// With `outlasts_end`, the reader connects again after the relay has ended its stream.
  ///
  /// `followed` is set for a relay that was found in etcd. Its failure then ends no other stream,
  /// and the reader tries to connect while the relay is listed, instead of for `connect_timeout`.
  RelayReader(Destination destination, std::size_t index, const SubscriberOptions& options,
              ReadyQueue& ready_queue, OfferQueue* offers, const log::Logger& logger,
              bool outlasts_end, const std::optional<Followed>& followed = std::nullopt);
  RelayReader(RelayReader&&) = delete;
  ~RelayReader() { close(); }

  /// Asks the relay to end this consumer's stream.
  void leave();
  /// Disconnects without waiting for the end of the stream.
  void close();

  void set_listed(bool listed) { listed_ = listed; }
  /// When the last connection ended, or the present if there is one.
  [[nodiscard]] Time last_connected() const { return std::min(now(), connected_until_.load()); }
  [[nodiscard]] bool done() const { return thread_ && thread_->done(); }
  /// Call this only once the reader is done.
  [[nodiscard]] History history() const {
    return {gaps_, connections_, relay_id_, last_connected()};
  }

 private:
  void run();
  /// Tries to join until it succeeds. Returns null if the reader is stopped or unlisted first.
  std::unique_ptr<RelayLink> connect();
  /// Makes one attempt. If that fails, it returns null and sets `why_not`.
  std::unique_ptr<RelayLink> try_to_join(std::string& why_not);
  /// Looks the relay up. If that fails, it returns nothing and sets `why_not`. An invitation has
  /// no address either.
  std::vector<Address> resolve(std::string& why_not);
  /// Makes sure of an unused link with these settings. Returns false if UCX cannot make one now.
  bool prepare_link(const ucx::Network& network, std::string& why_not);
  void set_connected(bool connected);
  /// Receives until the connection ends. Returns true if the stream is over, and false to
  /// reconnect.
  bool receive(RelayLink& link);
  /// Whether the link can close, now that the relay has ended its stream.
  [[nodiscard]] bool is_finished_with(const RelayLink& link) const;
  /// Sends the last replies, and then tells the relay that the consumer is closing.
  void say_goodbye(RelayLink& link);
  void announce(const RelayLink& link, const protocol::Path& path, bool first);
  void compare_shard_rules(const ShardRule& rule);
  void end_stream(const RelayLink& link, std::uint64_t lost);
  /// Reports a connection that broke off. Throws Error if it cannot be made again.
  void report_loss(RelayLink& link);
  void queue_arrivals(RelayLink& link, std::uint32_t& restarts);
  /// Queues an event that the relay could not send.
  void queue_own_event(RelayEvent::State event);
  /// Ends the acquisition in progress, if there is one, so that the user hears an end for each
  /// start.
  void cut_acquisition_short(std::string why);
  void step(RelayLink& link);
  /// Whether this thread should poll. The first time that low latency is wanted, it logs the cost.
  bool polls();
  [[nodiscard]] bool stopping() const { return leaving_ || closing_ || ready_queue_.failed(); }
  [[nodiscard]] bool goes_on() const { return outlasts_end_ && !stopping(); }
  [[nodiscard]] bool is_latest_only() const { return options_.sharing == Sharing::latest_only; }
  /// Whether a latest-only consumer should fetch frames even while the user is not waiting, so that
  /// a fresh one is always ready.
  [[nodiscard]] bool keeps_fresh() const;

  Destination destination_;
  std::string name_;
  std::size_t index_;
  const SubscriberOptions& options_;
  ReadyQueue& ready_queue_;
  OfferQueue* offers_;
  Doorbell& doorbell_;
  ucx::Context context_;
  bool outlasts_end_;
  bool followed_;
  std::vector<std::string> names_;
  std::atomic<bool> listed_{true};
  std::atomic<Time> connected_until_{};
  std::atomic<bool> leaving_{false};
  std::atomic<bool> closing_{false};

  // Only the reader's thread uses the members below.
  log::Logger logger_;
  log::Throttle log_;
  std::optional<Resolver> resolver_;  // An invitation needs none.
  std::unique_ptr<RelayLink> unused_link_;
  bool context_used_ = false;
  GapCounter gaps_;
  EventContext context_of_events_;  // After all that has been queued.
  std::uint64_t connections_ = 0;
  std::uint64_t relay_id_ = 0;
  std::optional<std::uint64_t> ended_relay_;  // The id of the last relay that ended its stream.
  std::string failure_;             // What the relay reported as the last connection broke off.
  std::size_t batches_queued_ = 0;  // On the current connection.
  Time last_arrival_;
  Time connect_deadline_ = Time::max();
  bool gathers_ = !has_spare_cores();
  bool working_ = false;  // The last step found something to do.
  bool warned_of_token_ = false;
  bool told_of_polling_ = false;
  bool wasted_pass_ = false;  // The last attempt got a pass, but then failed to join.
  std::optional<NamedThread> thread_;
};

}  // namespace headrace
