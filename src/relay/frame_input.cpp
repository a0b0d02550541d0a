#include "core/at_exit.hpp"
#include "core/compressed_frame.hpp"
#include "core/polling.hpp"
#include "core/thread.hpp"
#include "engine/frame_engine.hpp"
#include "relay/input.hpp"

namespace headrace {
namespace {

MemoryKind memory_of_feed(const Config& config, const Plan& plan) {
  // Chunks that only pass through need not visit the GPU on their way to the pool.
  const bool passes_chunks = config.chain.stages.empty() && is_compressed(config.stream);
  return passes_chunks ? plan.pool_memory : gpu::best_memory(plan.gpu);
}

class FrameInput final : public Input {
 public:
  FrameInput(const Config& config, const Plan& plan, WorkScheduler& scheduler, Doorbell& doorbell,
             AcquisitionObserver& observer)
      : config_(config),
        gpu_(plan.gpu_index()),
        feed_(config.frame_source->make_feed(
            {gpu_, memory_of_feed(config, plan), config.ring_bytes, plan.batch, config.low_latency,
             log::Logger(config.quiet ? log::only_warnings : Log())})),
        engine_({config.chain, config.incomplete, config.frame_source->origin().lists_high_gain,
                 config.origin.recorded ? std::nullopt : std::optional(config.timeout), observer},
                scheduler, doorbell) {}

  std::string open() override {
    feed_->open();
    return config_.frame_source->describe();
  }
  void start_threads() override {
    thread_.emplace("hr-receive-0", [this] { read_all(); });
  }
  void run_engine() override { engine_.run(); }
  void request(RunBoundary boundary) override {
    if (!thread_) return engine_.cross(boundary);
    boundaries_.with([&](auto& boundaries) { boundaries.push_back(std::move(boundary)); });
  }
  void stop() override { feed_->stop(); }
  void abandon() override { abandoned_ = true; }
  [[nodiscard]] bool failed() const override { return thread_ && thread_->failed(); }
  void join() override {
    if (thread_) thread_->join();
  }

  [[nodiscard]] EngineCounters counters() const override { return engine_.counters(); }
  void complete(Report& report, const EngineCounters& /*counters*/) const override {
    report.from_frames = true;
    report.packets = feed_->messages();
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
      // Arming waits for this call to return.
      pass_on(config_.control ? 2ms : 50ms);
      std::vector<RunBoundary> boundaries = boundaries_.take();
      if (boundaries.empty()) continue;
      // What waits in the feed belongs to before. A file's frames do not arrive until they are
      // read.
      const Time limit = now() + (config_.origin.recorded ? 0ms : kLongestCatchingUp);
      while (now() < limit && !feed_->ended() && pass_on({})) continue;
      for (RunBoundary& boundary : boundaries) engine_.post(std::move(boundary));
    }
  }

  bool pass_on(Duration timeout) {
    std::optional<FrameBurst> burst = feed_->read(timeout);
    if (burst) engine_.post(std::move(*burst), feed_->messages());
    return burst.has_value();
  }

  static constexpr Duration kLongestCatchingUp = 100ms;

  const Config& config_;
  std::optional<int> gpu_;
  std::unique_ptr<FrameFeed> feed_;
  FrameEngine engine_;
  Guarded<std::vector<RunBoundary>> boundaries_;
  std::atomic<bool> abandoned_{false};
  std::optional<NamedThread> thread_;
};

}  // namespace

std::unique_ptr<Input> make_frame_input(const Config& config, const Plan& plan,
                                        WorkScheduler& scheduler, Doorbell& doorbell,
                                        AcquisitionObserver& observer) {
  return std::make_unique<FrameInput>(config, plan, scheduler, doorbell, observer);
}

}  // namespace headrace
