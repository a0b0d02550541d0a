#pragma once

#include <atomic>
#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "transport/batch/batch.hpp"
#include "transport/subscribe/offer_queue.hpp"
#include "transport/subscribe/pool_copier.hpp"
#include "transport/subscribe/receive_buffer.hpp"
#include "transport/ucx/channel.hpp"

namespace headrace {

/// Turns one connection's notices and transfers into batches, in order with its events.
/// Throws Error if the relay breaks the protocol.
class BatchReceiver {
 public:
  struct Arrival {
    std::unique_ptr<Batch::State> batch;  ///< Null if the batch was declined, or for an event.
    std::uint64_t frames;
    std::uint64_t lost_before_first;
    std::uint64_t lost_before_last;
    std::shared_ptr<RelayEvent::State> event{};
    std::shared_ptr<const void> credit{};  ///< As in StreamItem.
  };

  /// `pool` is the mapping of the relay's pool, of `pool_bytes`. It is null if frames are copied.
  BatchReceiver(Channel& channel, const ucx::Context& context, const SubscriberOptions& options,
                std::shared_ptr<ConnectionState> connection, const protocol::Terms& terms,
                std::shared_ptr<std::byte> pool, std::uint64_t pool_bytes);

  /// Maps the pool that `key` describes, and gets ready to copy batches out of it. `liveness` names
  /// the relay's socket. Returns the reason if that fails, and the relay must then send the copies.
  std::string copy_from(const protocol::PoolKey& key, const std::string& liveness);
  /// Makes `offers` run the user's callbacks, and notify `doorbell` of each decision.
  void leave_offers_to(OfferQueue& offers, std::shared_ptr<Doorbell> doorbell);
  void expect(protocol::Notice notice);
  void expect(protocol::Event event);
  /// Starts receiving the batches that have been announced. Returns true if it left some for the
  /// next call, so that heartbeats get their turn.
  bool start_transfers();
  /// Advances the copies out of the pool. Returns whether anything happened.
  bool advance_copies() { return copier_ && copier_->progress(); }
  /// Accepts the transfers that have completed. Call it only while the relay is known not to have
  /// evicted this consumer, since the relay may otherwise have reused the memory that was read.
  void accept_completed();
  std::vector<Arrival> take_arrivals();
  /// Releases a batch that a newer one has replaced before the user took it.
  void skip(std::uint64_t sequence) { release({sequence}, protocol::Fate::skipped); }
  /// Returns the batches that the user, and the GPU, have finished with since the last call.
  std::vector<std::uint64_t> take_released() { return connection_->release_queue.take_returned(); }
  /// Tells the relay which batches have been copied, and that the user is done with `released`.
  void return_credit(const std::vector<std::uint64_t>& released);

  /// The sequence number of the last arrival.
  [[nodiscard]] std::uint64_t arrived() const { return arrived_; }
  [[nodiscard]] std::uint64_t frames_in_flight() const;
  [[nodiscard]] bool all_released() const { return held_.empty(); }
  /// Whether the user holds a batch to which the publisher awaits replies.
  [[nodiscard]] bool may_reply() const { return !awaiting_replies_.empty(); }
  [[nodiscard]] std::uint64_t held_batches() const { return held_.size(); }
  [[nodiscard]] std::uint64_t handed_out() const { return connection_->handed_out; }
  [[nodiscard]] bool awaits_gpu() const {
    return (copier_ && copier_->awaits_gpu()) || connection_->release_queue.awaits_gpu();
  }

 private:
  /// An event has a notice with no frames.
  struct Incoming {
    protocol::Notice notice;
    /// This end has to copy the batch out of the pool.
    bool from_pool = false;
    bool copying = false;
    bool prepared = false;
    bool declined = false;
    std::shared_ptr<std::byte> data;
    std::optional<ucx::Registration> registration;
    std::size_t started = 0;
    std::size_t completed = 0;
    std::shared_ptr<OfferQueue::Entry> offer;
    EventContext context;
    std::optional<protocol::Event> unparsed;
    std::shared_ptr<RelayEvent::State> event;
    std::shared_ptr<const void> credit;
  };

  void enqueue(Incoming incoming);
  std::shared_ptr<RelayEvent::State> admit_event(const protocol::Event& sent);
  /// Does for a notice what needs all earlier ones to have come.
  void admit(Incoming& incoming);
  /// Returns nothing while the user has yet to decide.
  std::optional<Decision> decide(Incoming& incoming);
  void prepare(Incoming& incoming, Decision decision);
  /// Returns whether all of the batch's transfers have begun.
  bool start(Incoming& incoming);
  void release(const std::vector<std::uint64_t>& sequences, protocol::Fate fate);

  Channel& channel_;
  const SubscriberOptions& options_;
  std::shared_ptr<ConnectionState> connection_;
  std::uint64_t capacity_bytes_;
  std::shared_ptr<std::byte> pool_;
  std::uint64_t pool_bytes_;
  ReceiveBuffer receive_buffer_;
  std::map<std::uint64_t, Incoming> incoming_;
  std::map<std::uint64_t, std::uint64_t> batch_of_transfer_;
  /// The batches not yet released, each with the range of the receive buffer that it occupies.
  std::map<std::uint64_t, ByteRange> held_;
  std::set<std::uint64_t> awaiting_replies_;
  std::uint64_t begun_ = 0;
  std::uint64_t arrived_ = 0;
  OfferQueue* offers_ = nullptr;
  std::shared_ptr<Doorbell> doorbell_;
  std::uint64_t admitted_ = 0;
  std::optional<PoolCopier> copier_;
  std::optional<protocol::Copied> unreported_;
  EventContext context_;  // After all that has been admitted.
  // The weight of the events that the user has taken, and how much of that the relay knows of.
  std::shared_ptr<std::atomic<std::uint64_t>> events_taken_ =
      std::make_shared<std::atomic<std::uint64_t>>(0);
  std::uint64_t events_reported_ = 0;
};

}  // namespace headrace
