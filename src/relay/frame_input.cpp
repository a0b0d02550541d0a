#include "core/at_exit.hpp"
#include "core/polling.hpp"
#include "core/thread.hpp"
#include "engine/frame_engine.hpp"
#include "relay/input.hpp"

namespace headrace {
namespace {

class FrameInput final : public Input {
 public:
  FrameInput(const Config& config, const Plan& plan, WorkScheduler& scheduler, Doorbell& doorbell)
      : config_(config),
        gpu_(plan.gpu_index()),
        feed_(config.frame_source->make_feed(
            {gpu_, gpu::best_memory(plan.gpu), config.ring_bytes, plan.batch, config.low_latency,
             log::Logger(config.quiet ? log::only_warnings : Log())})),
        engine_({config.chain, config.incomplete, config.frame_source->origin().lists_high_gain},
                scheduler, doorbell) {}

  std::string open() override {
    feed_->open();
    return config_.frame_source->describe();
  }
  void start_threads() override {
    thread_.emplace("hr-receive-0", [this] { read_all(); });
  }
  void run_engine() override { engine_.run(); }
  void stop() override { feed_->stop(); }
  void abandon() override { abandoned_ = true; }
  [[nodiscard]] bool failed() const override { return thread_ && thread_->failed(); }
  void join() override {
    if (thread_) thread_->join();
  }

  [[nodiscard]] EngineCounters counters() const override { return engine_.counters(); }
  void complete(Report& report, const EngineCounters& /*counters*/) const override {
    report.from_frames = true;
    report.notes = feed_->notes();
    report.source_recorded = config_.origin.recorded;
    report.source_held_back = now() - engine_.last_idle() > 1s;
  }

 private:
  void read_all() {
    const AtExit end([this] { engine_.end(feed_->lost()); });
    if (gpu_) gpu::use(*gpu_);
    const Polling polling(config_.low_latency);
    while (!feed_->ended() && !abandoned_) {
      if (auto burst = feed_->read(50ms)) engine_.post(std::move(*burst));
    }
  }

  const Config& config_;
  std::optional<int> gpu_;
  std::unique_ptr<FrameFeed> feed_;
  FrameEngine engine_;
  std::atomic<bool> abandoned_{false};
  std::optional<NamedThread> thread_;
};

}  // namespace

std::unique_ptr<Input> make_frame_input(const Config& config, const Plan& plan,
                                        WorkScheduler& scheduler, Doorbell& doorbell) {
  return std::make_unique<FrameInput>(config, plan, scheduler, doorbell);
}

}  // namespace headrace
