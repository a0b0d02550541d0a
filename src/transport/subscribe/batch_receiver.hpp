#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <vector>

#include "transport/subscribe/receive_buffer.hpp"
#include "transport/subscribe/release_queue.hpp"
#include "transport/ucx/channel.hpp"

namespace headrace {

/// Turns one connection's notices and transfers into batches, in the order they were sent.
/// It throws Error where the relay breaks the protocol.
class BatchReceiver {
 public:
  struct Arrival {
    std::unique_ptr<Batch::State> batch;  ///< Null for one that was declined.
    std::uint64_t frames;
    std::uint64_t lost_before_first;
    std::uint64_t lost_before_last;
  };

  /// `pool` is the relay's, of `pool_bytes`, where it is read in place.
  BatchReceiver(Channel& channel, const ucx::Context& context, const SubscriberOptions& options,
                std::shared_ptr<ConnectionState> connection, const protocol::Terms& terms,
                std::shared_ptr<std::byte> pool, std::uint64_t pool_bytes);

  void expect(protocol::Notice notice);
  /// Returns whether it left some for later, so that heartbeats get their turn.
  bool start_transfers();
  /// Call it only while the relay is known to have kept the bytes that were transferred.
  void trust_completed();
  std::vector<Arrival> take_arrivals();
  /// Gives back an arrival that a newer one has made stale.
  void skip(std::uint64_t sequence) { release({sequence}, protocol::Fate::skipped); }
  /// Returns whether any went back.
  bool return_credit();

  /// The sequence number of the last arrival.
  [[nodiscard]] std::uint64_t arrived() const { return arrived_; }
  [[nodiscard]] std::uint64_t frames_on_their_way() const;
  [[nodiscard]] bool all_given_back() const { return held_.empty(); }
  [[nodiscard]] std::uint64_t held_batches() const { return held_.size(); }
  [[nodiscard]] std::uint64_t handed_out() const { return connection_->handed_out; }
  [[nodiscard]] bool awaits_gpu() const { return connection_->release_queue.awaits_gpu(); }

 private:
  struct Incoming {
    protocol::Notice notice;
    bool placed = false;
    bool declined = false;
    std::shared_ptr<std::byte> data;
    std::optional<ucx::Registration> registration;
    std::size_t started = 0;
    std::size_t completed = 0;
  };

  void place(Incoming& incoming);
  /// Returns whether all its transfers have begun.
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
  /// With the stretch of the landing buffer that each takes.
  std::map<std::uint64_t, ByteRange> held_;
  std::uint64_t begun_ = 0;
  std::uint64_t arrived_ = 0;
};

}  // namespace headrace
