#pragma once

#include <atomic>
#include <memory>

#include "relay/relay.hpp"
#include "tools/bench/consumer.hpp"
#include "tools/bench/lossless.hpp"

namespace headrace::bench {

/// Runs a relay in this process and verifies every byte of its output. A consumer process does the
/// verifying if the pipeline has a listener, and a thread here does otherwise. Progress is counted
/// in complete, delivered frames.
class RunningRelay final : public Receiver {
 public:
  /// Returns when the relay is ready for packets.
  RunningRelay(const Config& config, const Options& options);
  RunningRelay(RunningRelay&&) = delete;
  ~RunningRelay() override;

  [[nodiscard]] std::vector<Address> ports() const override { return ports_; }
  std::uint64_t progress() override;
  std::uint64_t losses() override { return losses_; }
  [[nodiscard]] std::string describe_losses() const override;
  [[nodiscard]] const Child* child() const override {
    return consumer_ ? &consumer_->child() : nullptr;
  }

  /// Stops the relay. Throws Error if a byte was wrong.
  Consumption finish();

 private:
  class Checker;

  std::unique_ptr<Relay> relay_;
  std::unique_ptr<Checker> checker_;
  std::optional<ConsumerProcess> consumer_;
  std::vector<Address> ports_;
  std::uint64_t losses_ = 0;
  std::atomic<bool> stop_{false};
  std::unique_ptr<NamedThread> thread_;
};

}  // namespace headrace::bench
