// The rows that pair each kind of memory in a relay with each kind in its consumer.
#include <nlohmann/json.hpp>
#include <thread>

#include "core/at_exit.hpp"
#include "core/names.hpp"
#include "relay/relay.hpp"
#include "tools/bench/consumer.hpp"
#include "tools/bench/copy_baseline.hpp"
#include "tools/bench/meters.hpp"

namespace headrace::bench {
namespace {

struct Pairing {
  MemoryKind relay;
  MemoryKind consumer;
  bool in_place;

  [[nodiscard]] bool is_possible() const {
    return !in_place || (relay == MemoryKind::device) == (consumer == MemoryKind::device);
  }
  [[nodiscard]] bool needs_gpu() const {
    return relay != MemoryKind::host || consumer != MemoryKind::host;
  }
  [[nodiscard]] std::string name() const {
    return fmt::format("pairings, {} to {}, {}", name_of(relay), name_of(consumer),
                       in_place ? "in place" : "by copy");
  }
};

/// A GPU can write only a pinned or device pool, so a host pool has a relay on the CPU.
Config pipeline_into(MemoryKind pool, const Options& options) {
  const nlohmann::json pipeline{
      {"source", {{"type", "generator"}}},
      {"frame", {{"shape", {256, 256}}, {"dtype", "uint16"}}},
      {"layout", {{"preset", "dqri"}}},
      {"compute", {{"device", pool == MemoryKind::host ? "cpu" : "cuda:0"}}},
      {"stages", {{{"type", "scale_offset"}, {"scale", 1.25}, {"offset", -32}}}},
      {"output", {{"listen", "127.0.0.1:0"}, {"wait_for", 1}, {"memory", name_of(pool)}}}};
  return Config::of(Setting::parse(pipeline.dump(), "the benchmark", options.changes), {});
}

/// Measures the slowest bare copy among those that the pairing's frames have to go through.
Measurement baseline_of(const Pairing& pairing, const Options& options) {
  if (pairing.relay == MemoryKind::host)
    return copy_baseline(MemoryKind::host, MemoryKind::host, options);
  if (pairing.relay == MemoryKind::device && pairing.consumer == MemoryKind::device)
    return copy_baseline(MemoryKind::pinned, MemoryKind::device, options);
  return copy_baseline(MemoryKind::device, MemoryKind::pinned, options);
}

Result measure(const Pairing& pairing, const Options& options) {
  const Measurement baseline = baseline_of(pairing, options);
  const Config config = pipeline_into(pairing.relay, options);
  Relay relay(config, std::nullopt);
  // One core checks far less than PCIe carries. Pinned and device memory are checked on the GPU.
  const unsigned threads =
      pairing.consumer == MemoryKind::host ? std::clamp(usable_cores() * 3 / 8, 1U, 6U) : 1;
  ConsumerProcess consumer(relay.address().text(), pairing.consumer, options, threads, {},
                           pairing.in_place);
  std::atomic<bool> stop{false};
  NamedThread running("hr-relay", [&] { relay.run(stop, {}, [](const Report&) {}); });
  const AtExit stop_relay([&] { stop = true; });
  for (; !relay.ready() && !running.done(); std::this_thread::sleep_for(5ms)) consumer.check();
  const CpuMeter cpu(&consumer.child());
  std::this_thread::sleep_for(RateMeter::length(options.repeats(), options.span()));
  const double cores = cpu.cores();
  stop = true;
  running.join();

  Consumption consumed = consumer.finish();
  const Report report = relay.report();
  if (!report.balanced() || report.groups.at(kDefaultGroup).lost() > 0)
    fail("{} lost frames", pairing.name());
  consumed.measured.name = pairing.name();
  consumed.measured.cores = cores;
  if (pairing.in_place && !consumed.in_place) consumed.measured.note = "the consumer got copies";
  return {.measured = consumed.measured,
          .baseline = baseline,
          .frame_bytes = config.layout->frame_bytes(),
          .transport = consumed.transport};
}

}  // namespace

void measure_pairings(const Options& options) {
  constexpr std::array kKinds{MemoryKind::device, MemoryKind::pinned, MemoryKind::host};
  for (const MemoryKind relay : kKinds) {
    for (const MemoryKind consumer : kKinds) {
      for (const bool in_place : {true, false}) {
        const Pairing pairing{relay, consumer, in_place};
        const bool essential = relay == MemoryKind::device && consumer == MemoryKind::host;
        if (pairing.is_possible() && (options.gpu || !pairing.needs_gpu()) &&
            options.wants(pairing.name(), essential || (!options.gpu && !in_place)))
          options.report(measure(pairing, options));
      }
    }
  }
}

}  // namespace headrace::bench
