#pragma once

#include <atomic>
#include <memory>

#include "relay/relay.hpp"
#include "tools/bench/consumer.hpp"
#include "tools/bench/lossless.hpp"

namespace headrace::bench {

/// A relay in this process, whose every byte is verified: by a consumer process if the pipeline
/// has a listener, and else here. Its progress is in verified frames.
class RunningRelay final : public Receiver {
 public:
  /// Returns when it is ready for packets.
  RunningRelay(const Config& config, const Options& options);
  RunningRelay(RunningRelay&&) = delete;
  ~RunningRelay() override;

  [[nodiscard]] std::vector<Address> ports() const override { return ports_; }
  std::uint64_t progress() override;
  [[nodiscard]] const Child* child() const override {
    return consumer_ ? &consumer_->child() : nullptr;
  }

  /// Stops it. Throws Error if a byte was wrong.
  Consumption finish();

 private:
  class CheckingOutlet;

  std::unique_ptr<Relay> relay_;
  std::unique_ptr<CheckingOutlet> outlet_;
  std::optional<ConsumerProcess> consumer_;
  std::vector<Address> ports_;
  std::atomic<bool> stop_{false};
  std::unique_ptr<NamedThread> thread_;
};

}  // namespace headrace::bench
