#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <vector>

#include "core/liveness_socket.hpp"
#include "transport/subscribe/batch_receiver.hpp"

namespace headrace {

/// The consumer's end of one connection over UCX: the handshake, and what the relay says.
class RelayLink {
 public:
  /// The options' group and memory kind are settled. `relay` is the index of its address.
  RelayLink(const ucx::Context& context, const SubscriberOptions& options, std::size_t relay,
            std::shared_ptr<Doorbell> doorbell);

  void join(const Address& relay, const protocol::Pass& pass);
  void join(const protocol::Invitation& invitation);
  /// Returns whether anything happened. Throws Error if the relay refuses this consumer for good.
  bool progress(Time time);

  std::vector<BatchReceiver::Arrival> take_arrivals();
  void skip(std::uint64_t sequence);
  /// Says that the caller has used up what arrived, to a relay that goes by that.
  void ask();
  [[nodiscard]] bool asking_matters() const;
  /// Asks the relay for an early end.
  void leave();
  /// Tells the relay that nothing more will be given back.
  void say_goodbye();

  Channel& channel() { return channel_; }
  /// Whether frames may come. The accessors below it mean nothing before then.
  [[nodiscard]] bool joined() const { return joined_; }
  [[nodiscard]] const protocol::Welcome& welcome() const { return welcome_; }
  [[nodiscard]] const protocol::Terms& terms() const { return terms_; }
  /// The path, once after each change.
  std::optional<protocol::Path> take_path() { return std::exchange(path_, std::nullopt); }
  /// Likewise.
  std::optional<protocol::Standby> take_standby() { return std::exchange(standby_, std::nullopt); }
  [[nodiscard]] std::uint32_t restarts() const { return restarts_; }
  /// The frames lost to the group in all. Set once the end is announced and no batch can follow.
  [[nodiscard]] std::optional<std::uint64_t> lost_at_end() const;
  [[nodiscard]] bool all_given_back() const { return !receiver_ || receiver_->all_given_back(); }
  [[nodiscard]] bool held_up() const {
    return receiver_ && full_ == protocol::Full{receiver_->arrived(), receiver_->held_batches()};
  }
  [[nodiscard]] bool awaits_gpu() const { return receiver_ && receiver_->awaits_gpu(); }

 private:
  void send_join(std::uint32_t version, const std::string& secret, std::string worker);
  void handle(protocol::Welcome& welcome);
  void handle(protocol::Terms& terms);
  void handle(protocol::Path& path) { path_ = std::move(path); }
  void handle(protocol::Notice& notice);
  void handle(protocol::Refusal& refusal);
  void handle(protocol::Restart& restart) { restarts_ = std::max(restarts_, restart.restarts); }
  void handle(protocol::Standby& standby) { standby_ = std::move(standby); }
  void handle(protocol::End& end) { end_ = end; }
  void handle(protocol::Full& full) { full_ = full; }
  void handle(protocol::Goodbye&) { channel_.fail("it said goodbye"); }
  void handle(auto&) {}
  [[nodiscard]] protocol::Grant capacity() const;
  /// Returns why not, or nothing.
  std::string map_pool_if_possible();

  const ucx::Context& context_;
  const SubscriberOptions& options_;
  std::size_t relay_;
  std::shared_ptr<Doorbell> doorbell_;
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
  std::optional<protocol::End> end_;
  std::optional<protocol::Full> full_;
  std::shared_ptr<std::byte> pool_;
  std::optional<BatchReceiver> receiver_;
  std::optional<std::uint64_t> asked_after_;
  Time last_progress_;
  bool leaving_ = false;
  bool said_goodbye_ = false;
  Channel channel_;  // Last, so that it is closed before another thread can drop the mapping.
};

}  // namespace headrace
