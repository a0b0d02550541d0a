#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <vector>

#include "core/liveness_socket.hpp"
#include "transport/subscribe/batch_receiver.hpp"
#include "transport/subscribe/reply_sender.hpp"

namespace headrace {

/// The consumer's end of one connection over UCX. It joins, and then handles the relay's messages.
class RelayLink {
 public:
  /// The group and the memory kind in `options` must already be resolved. `relay` is the index of
  /// the relay's address. With `offers`, the user's callbacks are left to that queue.
  RelayLink(const ucx::Context& context, const SubscriberOptions& options, std::size_t relay,
            std::shared_ptr<Doorbell> doorbell, OfferQueue* offers = nullptr);

  /// Makes joining fail if the relay is announced in etcd under any other name.
  void expect_names(std::vector<std::string> names) { names_ = std::move(names); }
  void join(const Address& relay, const protocol::Pass& pass);
  void join(const protocol::Invitation& invitation);
  /// Returns whether anything happened. Throws Error if the relay refuses this consumer
  /// permanently, or breaks the protocol.
  bool progress(Time time);

  std::vector<BatchReceiver::Arrival> take_arrivals();
  void skip(std::uint64_t sequence);
  /// Tells the relay that the user is waiting for a batch, if that affects what the relay sends.
  void ask();
  [[nodiscard]] bool asking_matters() const;
  /// Asks the relay to end this consumer's stream early.
  void leave();
  /// Tells the relay that no more batches will be released.
  void say_goodbye();

  Channel& channel() { return channel_; }
  /// Whether joining is complete. The accessors below are meaningful only from then on.
  [[nodiscard]] bool joined() const { return joined_; }
  [[nodiscard]] const protocol::Welcome& welcome() const { return welcome_; }
  [[nodiscard]] const protocol::Terms& terms() const { return terms_; }
  /// Returns the path once after each change.
  std::optional<protocol::Path> take_path() { return std::exchange(path_, std::nullopt); }
  /// Returns the latest Standby once.
  std::optional<protocol::Standby> take_standby() { return std::exchange(standby_, std::nullopt); }
  /// The frames that the group had lost before this consumer joined, once the relay has said.
  [[nodiscard]] std::optional<std::uint64_t> lost_before_joining() const {
    return lost_before_joining_;
  }
  [[nodiscard]] std::uint32_t restarts() const { return restarts_; }
  /// The total of frames lost to the group. It is set once the End has come and no batch can
  /// follow.
  [[nodiscard]] std::optional<std::uint64_t> lost_at_end() const;
  /// The failure that the relay has reported, with its End or as it disconnected, if any.
  [[nodiscard]] const std::string& relay_failure() const { return relay_failure_; }
  [[nodiscard]] bool all_released() const { return !receiver_ || receiver_->all_released(); }
  [[nodiscard]] bool may_reply() const { return receiver_ && receiver_->may_reply(); }
  [[nodiscard]] bool held_up() const {
    return receiver_ && pending_replies() == 0 &&
           full_ == protocol::Full{receiver_->arrived(), receiver_->held_batches()};
  }
  [[nodiscard]] bool awaits_gpu() const { return receiver_ && receiver_->awaits_gpu(); }
  [[nodiscard]] std::size_t pending_replies() const { return replies_ ? replies_->pending() : 0; }
  /// Returns whether the publisher has taken any reply since the last call.
  bool take_replies_taken() { return std::exchange(replies_taken_, false); }

 private:
  void send_join(std::uint32_t version, const std::string& secret, std::string worker);
  void handle(protocol::Welcome& welcome);
  void handle(protocol::Terms& terms);
  void handle(protocol::CopyOffer& offer);
  void handle(protocol::Path& path) { path_ = std::move(path); }
  void handle(protocol::Notice& notice);
  void handle(protocol::Event& event);
  void handle(protocol::Begin& begin) { lost_before_joining_ = begin.lost; }
  void handle(protocol::Refusal& refusal);
  void handle(protocol::Restart& restart) { restarts_ = std::max(restarts_, restart.restarts); }
  void handle(protocol::Standby& standby) { standby_ = std::move(standby); }
  void handle(protocol::End& end);
  void handle(protocol::Full& full) { full_ = full; }
  void handle(protocol::DataPorts& ports);
  void handle(protocol::ReplyTaken& taken);
  void handle(protocol::Goodbye&) { channel_.fail("it said goodbye"); }
  void handle(auto&) {}
  [[nodiscard]] protocol::Grant capacity() const;
  /// Returns why frames have to be copied, or an empty string if the pool is now mapped.
  std::string map_pool_if_possible();
  void prepare_replies(ConnectionState& connection);
  /// Sends the user's replies and releases. Returns whether there were any releases.
  bool return_credit();

  const ucx::Context& context_;
  const SubscriberOptions& options_;
  std::size_t relay_;
  std::shared_ptr<Doorbell> doorbell_;
  OfferQueue* offers_;
  std::uint32_t version_ = 0;
  std::vector<std::string> names_;
  std::shared_ptr<ConnectionRecord> upstream_ = std::make_shared<ConnectionRecord>();
  std::shared_ptr<const LivenessSocket> liveness_ = std::make_shared<const LivenessSocket>();
  bool invited_ = false;
  bool welcomed_ = false;
  bool joined_ = false;
  protocol::Welcome welcome_;
  protocol::Grant grant_;
  protocol::Terms terms_;
  std::optional<protocol::Path> path_;
  std::optional<protocol::Standby> standby_;
  std::uint32_t restarts_ = 0;
  std::optional<std::uint64_t> lost_before_joining_;
  std::optional<protocol::End> end_;
  std::string relay_failure_;
  std::optional<protocol::Full> full_;
  std::shared_ptr<std::byte> pool_;
  std::optional<BatchReceiver> receiver_;
  std::optional<ReplySender> replies_;
  bool replies_taken_ = false;
  std::optional<std::uint64_t> asked_after_;
  Time last_progress_;
  bool leaving_ = false;
  bool said_goodbye_ = false;
  // This is last, so that it is closed before another thread can drop the mapping.
  Channel channel_;
};

}  // namespace headrace
