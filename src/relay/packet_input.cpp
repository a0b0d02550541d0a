#include <algorithm>
#include <deque>

#include "engine/engine.hpp"
#include "engine/receive_thread.hpp"
#include "relay/input.hpp"
#include "report/diagnosis.hpp"

namespace headrace {
namespace {

std::deque<Lane> make_lanes(const Config& config, const Plan& plan, Doorbell& doorbell) {
  const Parser parser(*config.layout);
  // Arming waits until every feed has looked for packets once more.
  const Duration longest_tick = config.low_latency ? 1ms : config.control ? 2ms : 50ms;
  const Duration tick = std::clamp<Duration>(config.timeout / 8, 1ms, longest_tick);
  const FeedContext context{*config.layout,     config.pattern,  plan.gpu_index(),
                            plan.packet_memory, plan.ring_bytes, tick};
  std::deque<Lane> lanes;
  for (auto& feed : config.source->make_feeds(context)) {
    lanes.emplace_back(std::move(feed), parser.clone_for_thread(),
                       static_cast<std::uint16_t>(lanes.size()), doorbell);
  }
  return lanes;
}

class PacketInput final : public Input {
 public:
  PacketInput(const Config& config, const Plan& plan, WorkScheduler& scheduler, Doorbell& doorbell,
              AcquisitionObserver& observer)
      : config_(config),
        plan_(plan),
        lanes_(make_lanes(config, plan, doorbell)),
        engine_(plan.rules, lanes_, scheduler, doorbell, config.control ? &observer : nullptr) {}

  std::string open() override {
    std::string names;
    for (Lane& lane : lanes_) {
      lane.feed().open();
      names += (names.empty() ? "" : " ") + lane.feed().name();
    }
    return names;
  }

  void start_threads() override {
    std::vector<std::vector<Lane*>> shares(
        std::min<std::size_t>(config_.source->thread_count(), lanes_.size()));
    for (std::size_t i = 0; i < lanes_.size(); ++i) shares[i % shares.size()].push_back(&lanes_[i]);
    for (const auto& share : shares)
      threads_.emplace_back(share, threads_.size(), config_.low_latency);
    started_ = true;
  }

  void run_engine() override { engine_.run(); }
  void request(RunBoundary boundary) override { engine_.request(std::move(boundary)); }
  void stop() override {
    for (Lane& lane : lanes_) lane.feed().stop();
  }
  void abandon() override {
    for (ReceiveThread& thread : threads_) thread.abandon();
  }
  [[nodiscard]] bool failed() const override {
    return std::ranges::any_of(threads_, &ReceiveThread::failed);
  }
  void join() override {
    for (ReceiveThread& thread : threads_) thread.join();
  }

  [[nodiscard]] EngineCounters counters() const override { return engine_.counters(); }

  void complete(Report& report, const EngineCounters& counters) const override {
    count_packets(report, counters.assembly);
    report.notes = report.packets.placed == 0 ? silence_hint(report)
                                              : port_notes(report, plan_.rules.window,
                                                           config_.source->spreads_at_random());
    if (report.packets.placed == 0 && !report.notes.empty())
      report.layout_trouble = report.notes.front();
    const bool overloaded = report.packets.no_buffer + report.packets.lost_before_receive > 0;
    for (std::string& note : assembly_notes(counters.assembly, plan_.rules, overloaded)) {
      if (report.layout_trouble.empty()) report.layout_trouble = note;
      report.notes.push_back(std::move(note));
    }
  }

 private:
  void count_packets(Report& report, const AssemblyCounters& assembly) const {
    for (const Lane& lane : lanes_) {
      const Lane::Counters counters = lane.counters();
      report.packets += counters.packets;
      if (lane.feed().pace() != Feed::Pace::recorded)
        report.ports.push_back({lane.feed().name(), counters.packets});
      for (const auto& [number, parsed] : counters.ports)
        report.ports.push_back({fmt::format("port {}", number), {.received = parsed}});
    }
    for (std::size_t i = 0; i < assembly.ports.size(); ++i) {
      report.packets += assembly.ports[i].packets;
      if (i >= report.ports.size()) continue;
      report.ports[i].packets += assembly.ports[i].packets;
      report.ports[i].frames_behind = assembly.ports[i].behind;
    }
  }

  [[nodiscard]] std::vector<std::string> silence_hint(const Report& report) const {
    std::vector<std::string> reasons;
    const auto add = [&](const std::string& reason) {
      if (!reason.empty() && reasons.size() < 4) reasons.push_back("nothing matched: " + reason);
    };
    for (const Lane& lane : lanes_) {
      const Lane::Counters counters = lane.counters();
      add(counters.first_malformed);
      add(counters.first_filtered);
      add(counters.feed_silence_hint);
    }
    if (reasons.empty() && report.packets.received == 0 && started_ && !report.ports.empty())
      add(config_.source->silence_hint(report.ports.front().name));
    return reasons;
  }

  const Config& config_;
  const Plan& plan_;
  std::deque<Lane> lanes_;
  Engine engine_;
  bool started_ = false;
  std::deque<ReceiveThread> threads_;
};

}  // namespace

std::unique_ptr<Input> make_packet_input(const Config& config, const Plan& plan,
                                         WorkScheduler& scheduler, Doorbell& doorbell,
                                         AcquisitionObserver& observer) {
  return std::make_unique<PacketInput>(config, plan, scheduler, doorbell, observer);
}

}  // namespace headrace
