#include "tools/bench/running_relay.hpp"

#include <deque>
#include <thread>
#include <utility>

#include "tools/bench/meters.hpp"
#include "tools/bench/thread_outlet.hpp"
#include "tools/make_verifier.hpp"

namespace headrace::bench {

/// Verifies each batch of its outlet, and holds the batch until the GPU has finished reading it.
class RunningRelay::Checker {
 public:
  Checker(const StreamInfo& stream, const Plan& plan, int repeats)
      : verifier_(make_verifier(stream, plan.pool_memory)),
        gpu_(plan.cuda_device),
        repeats_(repeats),
        outlet_([this](ThreadOutlet& outlet) { check_all(outlet); }) {}

  Outlet& outlet() { return outlet_; }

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

  void check_all(ThreadOutlet& outlet) {
    if (gpu_) gpu::use(*gpu_);
    std::deque<Held> held;
    for (bool last = false; !last || !held.empty();) {
      last = outlet.ended();
      if (Held more{outlet.take()}; !more.batches.empty()) {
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
        for (const SharedBatch& batch : batches) outlet.count_delivered(batch->frames.size());
      }
      if (!last || !held.empty()) outlet.wait(held.empty() ? Duration(100ms) : 200us);
    }
  }

  Verifier verifier_;
  std::optional<int> gpu_;
  int repeats_;
  RateMeter rate_;
  Histogram delays_;
  ThreadOutlet outlet_;
};

RunningRelay::RunningRelay(const Config& config, const Options& options)
    : relay_(std::make_unique<Relay>(config, std::nullopt)) {
  if (config.listen) {
    consumer_.emplace(relay_->address().text(), relay_->plan().pool_memory, options);
  } else {
    checker_ = std::make_unique<Checker>(config.stream, relay_->plan(), options.repeats());
    relay_->add_outlet(checker_->outlet());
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
  return consumer_ ? consumer_->finish() : Consumption{checker_->measurement()};
}

}  // namespace headrace::bench
