#pragma once

#include <atomic>
#include <exception>
#include <functional>
#include <memory>
#include <optional>
#include <utility>
#include <vector>

#include "core/thread.hpp"
#include "discovery/address_file.hpp"
#include "discovery/announcer.hpp"
#include "monitor/dashboard.hpp"
#include "record/recording.hpp"
#include "relay/acquisitions.hpp"
#include "relay/input.hpp"
#include "relay/plan.hpp"
#include "relay/stage_changes.hpp"
#include "report/report.hpp"
#include "transport/publish/hub.hpp"

namespace headrace {

/// Builds the parts of a pipeline, connects them and owns their threads.
class Relay {
 public:
  /// Allocates and touches every buffer, and starts listening for consumers. It does not open the
  /// source.
  Relay(Config config, const std::optional<SaveOptions>& save);
  Relay(Relay&&) = delete;
  ~Relay();

  /// Waits for `output.wait_for` consumers, opens the source, and supervises the threads until the
  /// source ends, `duration` has passed since it opened, or `stop` is set. `progress` gets a report
  /// about once a second. Call it only once.
  ///
  /// The run ends in the order of the data. The feeds read what has already arrived, the engine
  /// publishes its last frames, and the outlets deliver theirs, within `output.close_timeout`. If
  /// any part fails, the run ends in the same way, consumers are told the error, and this throws
  /// it. `report` still works after a throw.
  void run(const std::atomic<bool>& stop, std::optional<Duration> duration,
           const std::function<void(const Report&)>& progress);
  [[nodiscard]] Report report() const;
  /// Adds an outlet before `run`. The outlet must outlive the run, and release its batches before
  /// the relay is destroyed.
  void add_outlet(Outlet& outlet) { outlets_.push_back(&outlet); }
  /// Sets what `run` calls once others may rely on the relay: when its source is open, or it begins
  /// to wait for consumers.
  void on_started(std::function<void()> started) { started_ = std::move(started); }
  /// Sets what `run` calls, once, when the relay begins to stop or its source has ended.
  void on_stopping(std::function<void()> stopping) { stopping_ = std::move(stopping); }
  /// The address of the control server. Throws Error if there is no `control` section.
  [[nodiscard]] Address control_address() const;
  [[nodiscard]] const Plan& plan() const { return plan_; }
  /// Whether the source is open. From then on, any thread may call `report`.
  [[nodiscard]] bool ready() const { return ready_; }
  /// The address that consumers connect to. Throws Error if there is no `output.listen`.
  [[nodiscard]] Address address() const;

 private:
  [[nodiscard]] FramePool& pool() const { return hub_ ? hub_->pool() : *own_pool_; }
  [[nodiscard]] bool await_consumers(const std::atomic<bool>& stop) const;
  /// Gives the listener's address to the address file and to etcd, if the pipeline names them.
  void advertise();
  void open_source();
  void start_recording();
  void begin_stopping();
  void tell_of_stopping() {
    std::exchange(stopping_, [] {})();
  }
  /// Supervises the threads until the engine's has ended, and returns the first error.
  std::exception_ptr await_engine(std::optional<Time> end, const std::function<void()>& supervise);
  [[nodiscard]] EngineCounters counters() const;
  /// Opens the source unless `stop` is set first.
  void start(const std::atomic<bool>& stop);
  /// Lets the outlets finish, calling `supervise` meanwhile. Returns the run's first error, which
  /// is `error` if that is set.
  std::exception_ptr end_outlets(std::exception_ptr error, const std::function<void()>& supervise);

  Config config_;
  Plan plan_;
  // This must come before any member that makes a buffer or a thread.
  ScopedAffinity scoped_affinity_{plan_.affinity.cores};
  std::optional<SaveOptions> save_;
  std::unique_ptr<Hub> hub_;
  std::optional<AddressFile> address_file_;
  std::optional<Announcer> announcer_;
  std::unique_ptr<FramePool> own_pool_;  // It is null if the hub owns the pool.
  std::unique_ptr<Outlet> file_;
  std::unique_ptr<Outlet> stream2_;
  std::unique_ptr<History> history_;
  std::unique_ptr<Dashboard> dashboard_;
  std::vector<Outlet*> outlets_;
  Doorbell doorbell_;
  std::unique_ptr<Input> input_;
  std::unique_ptr<WorkScheduler> scheduler_;
  std::atomic<bool> ready_{false};
  /// It is set once the relay stops, to the time from which frames are dropped.
  std::optional<Time> closing_deadline_;
  /// Whether the engine has ended without processing all its frames.
  std::atomic<bool> cut_short_{false};
  std::function<void()> started_ = [] {};
  std::function<void()> stopping_ = [] {};
  std::unique_ptr<Acquisitions> acquisitions_;
  std::unique_ptr<StageChanges> stage_changes_;
  std::unique_ptr<ControlServer> control_;
  std::unique_ptr<NamedThread> engine_thread_;
};

}  // namespace headrace
