#pragma once

#include <atomic>
#include <functional>
#include <vector>

#include "core/doorbell.hpp"
#include "core/guarded.hpp"
#include "core/thread.hpp"
#include "memory/outlet.hpp"

namespace headrace::bench {

/// Stands in for the consumer of a pipeline that has no listener. A function of the benchmark's
/// takes the batches on a thread of its own, and returns once the stream has ended.
class ThreadOutlet final : public Outlet {
 public:
  explicit ThreadOutlet(const std::function<void(ThreadOutlet&)>& consume)
      : thread_("hr-check", [this, consume] { consume(*this); }) {}
  ~ThreadOutlet() override { end(0); }

  void publish(SharedBatch batch) override {
    inbox_.with([&](auto& batches) { batches.push_back(std::move(batch)); });
    doorbell_.notify();
  }
  void end(std::uint64_t /*lost*/) override {
    ended_ = true;
    doorbell_.notify();
  }
  void hurry(Time /*deadline*/) override {}
  [[nodiscard]] bool done() const override { return thread_.done(); }
  void join() override { thread_.join(); }
  [[nodiscard]] GroupLedger ledger() const override { return {{kDefaultGroup, {delivered_}}}; }

  // The function calls these. Once the stream has ended, one more `take` gives all that is left.
  [[nodiscard]] bool ended() const { return ended_; }
  std::vector<SharedBatch> take() { return inbox_.take(); }
  void wait(Duration timeout) { doorbell_.wait(timeout); }
  void count_delivered(std::uint64_t frames) { delivered_ += frames; }

 private:
  Guarded<std::vector<SharedBatch>> inbox_;
  Doorbell doorbell_;
  std::atomic<bool> ended_{false};
  std::atomic<std::uint64_t> delivered_{0};
  NamedThread thread_;
};

}  // namespace headrace::bench
