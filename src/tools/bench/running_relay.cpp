#include "tools/bench/running_relay.hpp"

#include <deque>
#include <thread>
#include <utility>

#include "tools/bench/meters.hpp"
#include "tools/make_verifier.hpp"

namespace headrace::bench {

/// Stands in for the consumer for a pipeline without a listener. Its thread verifies each batch,
/// and holds the batch until the GPU has finished reading it.
class RunningRelay::CheckingOutlet final : public Outlet {
 public:
  CheckingOutlet(const StreamInfo& stream, const Plan& plan, int repeats)
      : verifier_(make_verifier(stream, plan.pool_memory)),
        gpu_(plan.cuda_device),
        repeats_(repeats),
        thread_("hr-check", [this] { check_all(); }) {}
  ~CheckingOutlet() override { CheckingOutlet::end(0); }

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
  [[nodiscard]] GroupLedger ledger() const override { return {{kDefaultGroup, {checked_}}}; }

  /// Call this only after the outlet is done. Throws Error if a byte was wrong.
  Measurement measurement() {
    if (verifier_.invalid().frames > 0)
      fail(
          "frames were assembled with wrong bytes, which is a bug in Headrace or a fault in this "
          "machine");
    return {{}, rate_.runs(repeats_), {}, delays_.latency()};
  }

 private:
  struct Held {
    std::vector<SharedBatch> batches;
    std::optional<gpu::Event> checked;
  };

  void check_all() {
    if (gpu_) gpu::use(*gpu_);
    std::deque<Held> held;
    for (bool last = false; !last || !held.empty();) {
      last = ended_;
      if (Held more{inbox_.take()}; !more.batches.empty()) {
        const Time time = now();
        for (const SharedBatch& batch : more.batches) {
          for (const FrameInfo& frame : batch->frames) delays_.add(time - frame.received);
          rate_.add(batch->memory.range().size, time);
          verifier_.check(batch->memory.data(), batch->frames);
        }
        if (verifier_.stream() != nullptr) more.checked.emplace().record(verifier_.stream());
        held.push_back(std::move(more));
      }
      for (; !held.empty(); held.pop_front()) {
        const auto& [batches, checked] = held.front();
        if (checked && !checked->done()) break;
        for (const SharedBatch& batch : batches) checked_ += batch->frames.size();
      }
      if (!last || !held.empty()) doorbell_.wait(held.empty() ? Duration(100ms) : 200us);
    }
  }

  Verifier verifier_;
  std::optional<int> gpu_;
  int repeats_;
  Guarded<std::vector<SharedBatch>> inbox_;
  Doorbell doorbell_;
  std::atomic<bool> ended_{false};
  std::atomic<std::uint64_t> checked_{0};
  RateMeter rate_;
  Histogram delays_;
  NamedThread thread_;
};

RunningRelay::RunningRelay(const Config& config, const Options& options)
    : relay_(std::make_unique<Relay>(config, std::nullopt)) {
  if (config.listen) {
    consumer_.emplace(relay_->address().text(), relay_->plan().pool_memory, options);
  } else {
    outlet_ = std::make_unique<CheckingOutlet>(config.stream, relay_->plan(), options.repeats());
    relay_->add_outlet(*outlet_);
  }
  thread_ = std::make_unique<NamedThread>("hr-relay",
                                          [this] { relay_->run(stop_, {}, [](const Report&) {}); });
  try {
    for (; !relay_->ready(); std::this_thread::sleep_for(5ms)) {
      if (thread_->done()) thread_->join();
      if (consumer_) consumer_->check();
    }
  } catch (const Error&) {
    stop_ = true;
    throw;
  }
  if (target_of(config).addresses.empty()) return;
  for (const PortReport& port : relay_->report().ports) ports_.push_back(Address::parse(port.name));
}

RunningRelay::~RunningRelay() { stop_ = true; }

std::uint64_t RunningRelay::progress() {
  if (thread_->done()) thread_->join();
  if (consumer_) consumer_->check();
  const Report report = relay_->report();
  // Frames would not do, since those lost at the end of one trial are noticed in the next.
  losses_ = report.packets.lost_before_receive + report.packets.no_buffer + report.packets.late;
  const std::uint64_t delivered = report.groups.at(kDefaultGroup).delivered;
  const std::uint64_t with_holes =
      report.frames.incomplete - std::min(report.frames.incomplete, report.frames.discarded);
  return delivered - std::min(delivered, with_holes);
}

std::string RunningRelay::describe_losses() const {
  const Report report = relay_->report();
  return fmt::format(" (so far {} lost_before_receive, {} no_buffer, {} late, {} incomplete)",
                     report.packets.lost_before_receive, report.packets.no_buffer,
                     report.packets.late, report.frames.incomplete);
}

Consumption RunningRelay::finish() {
  stop_ = true;
  thread_->join();
  if (!relay_->report().balanced()) fail("the ledger does not balance, which is a bug in Headrace");
  return consumer_ ? consumer_->finish() : Consumption{outlet_->measurement()};
}

}  // namespace headrace::bench
