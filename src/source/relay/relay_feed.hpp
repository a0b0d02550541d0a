#pragma once

#include <optional>
#include <string>
#include <vector>

#include "headrace/subscriber.hpp"
#include "source/frame_source.hpp"

namespace headrace {

/// Takes frames from another relay as one of its consumers. That relay's credit bounds the bursts.
class RelayFeed final : public FrameFeed {
 public:
  struct Options {
    std::vector<std::string> addresses;
    SubscriberOptions subscriber;
    SubscriberModes modes;
    /// The frames that the pipeline was planned for.
    StreamInfo stream;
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
  /// A relay that has been replaced counts its restarts afresh, so they are counted on from here.
  void continue_restarts(std::uint64_t relay_id, std::vector<FrameInfo>& frames);

  Options options_;
  bool low_latency_;
  log::Logger log_;
  std::optional<Subscriber> subscriber_;
  std::optional<Time> leaving_deadline_;
  std::optional<StreamInfo> checked_;
  std::optional<std::uint64_t> relay_id_;
  std::uint32_t restarts_offset_ = 0;
  std::uint32_t last_restarts_ = 0;
  std::uint64_t lost_before_last_ = 0;
};

}  // namespace headrace
