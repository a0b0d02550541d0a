#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <vector>

#include "core/extents.hpp"
#include "transport/channel.hpp"
#include "transport/landing.hpp"

namespace headrace {

/// The consumer's end of a connection: the handshake, and batches in the order they were sent.
class RelayLink {
 public:
  /// The options' memory kind is not `automatic`.
  RelayLink(const ucx::Context& context, const SubscriberOptions& options,
            std::shared_ptr<Doorbell> doorbell);

  /// May be called again while the relay has not answered.
  void connect(const Address& address);
  /// Returns whether anything happened. Throws Error if the relay refuses this consumer.
  bool progress(Time time);
  /// Tells the relay that nothing more will be given back.
  void say_goodbye();

  struct Arrival {
    std::unique_ptr<Batch::State> batch;
    std::uint64_t lost_before_first;
    std::uint64_t lost_before_last;
  };
  std::vector<Arrival> take_arrivals() { return std::exchange(arrivals_, {}); }

  Channel& channel() { return channel_; }
  [[nodiscard]] const std::optional<protocol::Welcome>& welcome() const { return welcome_; }
  [[nodiscard]] const std::optional<protocol::Path>& path() const { return path_; }
  /// Set once the end is announced and every batch before it has arrived.
  [[nodiscard]] std::optional<protocol::End> end() const;
  [[nodiscard]] bool all_given_back() const { return held_.empty(); }
  [[nodiscard]] bool awaits_gpu() const { return landing_ && landing_->awaits_gpu(); }

 private:
  struct Incoming {
    protocol::Notice notice;
    bool started = false;
    bool complete = false;
  };

  void handle(protocol::Welcome& welcome);
  void handle(protocol::Notice& notice);
  static void handle(protocol::Refusal& refusal);
  void handle(protocol::Path& path) { path_ = std::move(path); }
  void handle(protocol::End& end) { end_ = end; }
  void handle(auto&) {}
  void start_transfers();
  void hand_on_complete();
  bool return_credit();

  const ucx::Context& context_;
  const SubscriberOptions& options_;
  std::shared_ptr<Doorbell> doorbell_;
  std::optional<protocol::Welcome> welcome_;
  std::optional<protocol::Path> path_;
  std::optional<protocol::End> end_;
  std::shared_ptr<Landing> landing_;
  std::unique_ptr<ucx::Registration> registration_;
  Extents space_;
  std::map<std::uint64_t, ByteRange> held_;
  std::map<std::uint64_t, Incoming> incoming_;
  std::uint64_t handed_on_ = protocol::kProbe;
  std::vector<Arrival> arrivals_;
  Time last_progress_;
  bool said_goodbye_ = false;
  Channel channel_;  // Last, so that its transfers end before their memory goes.
};

}  // namespace headrace
