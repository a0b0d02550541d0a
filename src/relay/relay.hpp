#pragma once

#include <atomic>
#include <deque>
#include <functional>
#include <memory>
#include <optional>
#include <vector>

#include "engine/engine.hpp"
#include "monitor/dashboard.hpp"
#include "record/recording.hpp"
#include "relay/plan.hpp"
#include "report/report.hpp"
#include "transport/publish/hub.hpp"

namespace headrace {

/// Wires a pipeline's rooms together and owns their threads.
class Relay {
 public:
  /// Touches every buffer and starts listening for consumers. The source stays shut.
  Relay(Config config, const std::optional<SaveOptions>& save);
  Relay(Relay&&) = delete;
  ~Relay();

  /// Runs until the source ends, `duration` has passed since it opened, or `stop` is set.
  /// `progress` gets a report about once a second. After a throw, `report` still tells the story.
  void run(const std::atomic<bool>& stop, std::optional<Duration> duration,
           const std::function<void(const Report&)>& progress);
  [[nodiscard]] Report report() const;
  /// Before `run`. It must outlive the run, and let go of its batches before the relay goes.
  void add_outlet(Outlet& outlet) { outlets_.push_back(&outlet); }
  [[nodiscard]] const Plan& plan() const { return plan_; }
  /// Whether its source is open. From then on, any thread may ask for a report.
  [[nodiscard]] bool ready() const { return ready_; }
  /// Throws Error without a listener.
  [[nodiscard]] Address address() const;

 private:
  [[nodiscard]] FramePool& pool() const { return hub_ ? hub_->pool() : *own_pool_; }
  [[nodiscard]] bool await_consumers(const std::atomic<bool>& stop) const;
  void open_source();
  void start_recording();
  void begin_stopping();
  [[nodiscard]] std::vector<std::string> silence_hint(const Report& report) const;

  Config config_;
  Plan plan_;
  ScopedAffinity scoped_affinity_{plan_.affinity.cores};  // Before any buffer or thread is made.
  std::optional<SaveOptions> save_;
  std::unique_ptr<Hub> hub_;
  std::unique_ptr<FramePool> own_pool_;  // Only without a hub.
  std::unique_ptr<Outlet> file_;
  std::unique_ptr<Dashboard> dashboard_;
  std::vector<Outlet*> outlets_;
  Doorbell doorbell_;
  std::deque<Lane> lanes_;
  std::unique_ptr<WorkScheduler> scheduler_;
  std::unique_ptr<Engine> engine_;
  std::atomic<bool> ready_{false};
  bool stopping_ = false;
  std::unique_ptr<NamedThread> engine_thread_;
};

}  // namespace headrace
