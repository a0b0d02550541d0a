#pragma once

#include <optional>
#include <string>
#include <vector>

#include "core/restart_counter.hpp"
#include "headrace/subscriber.hpp"
#include "source/frame_source.hpp"

namespace headrace {

struct ConnectionState;

/// Takes frames from another relay as one of its consumers. That relay's credit bounds the bursts.
class RelayFeed final : public FrameFeed {
 public:
  struct Options {
    std::vector<std::string> addresses;
    SubscriberOptions subscriber;
    SubscriberModes modes;
    /// The frames that the pipeline was planned for.
    StreamInfo stream;
    StreamOrigin origin;
    /// The indices of the addresses that have answered.
    std::vector<std::size_t> running;
  };

  RelayFeed(Options options, const FrameFeedContext& context);

  void open() override;
  std::optional<FrameBurst> read(Duration timeout) override;
  [[nodiscard]] bool ended() const override;
  [[nodiscard]] std::uint64_t lost() const override;
  [[nodiscard]] std::vector<std::string> notes() const override;

 private:
  /// Throws Error unless the batch's frames are those that the pipeline was planned for.
  void check(const Batch& batch);
  void check_stream(const Batch& batch);
  FrameBurst burst_of(Batch arrived);
  std::optional<FrameBurst> burst_of(const RelayEvent& heard);
  /// Adds a change to the burst, if these values are not the ones that the engine knows.
  void pass_values_on(const std::vector<StageInfo>& stages, FrameBurst& burst);
  /// Makes the counts of restarts and losses go on from those of earlier connections.
  void continue_counts(const Batch& batch, FrameBurst& burst);

  Options options_;
  bool low_latency_;
  log::Logger log_;
  std::optional<Subscriber> subscriber_;
  std::optional<Time> leaving_deadline_;
  std::weak_ptr<ConnectionState> connection_;
  std::uint64_t relay_id_ = 0;
  std::vector<StageInfo> stages_ = options_.stream.stages;  // With the latest values.
  // Each burst of events shares this, since upstream's credit does not limit those.
  std::shared_ptr<const std::byte> queued_events_ = std::make_shared<std::byte>();
  RestartCounter restarts_;
  /// The subscriber's gaps before the last frame, and the losses that the engine was told of.
  std::uint64_t gaps_ = 0;
  std::uint64_t lost_ = 0;
  bool warned_of_fields_ = false;
};

}  // namespace headrace
