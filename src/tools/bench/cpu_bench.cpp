#include "tools/bench/cpu_bench.hpp"

#include <algorithm>
#include <cstring>
#include <deque>
#include <nlohmann/json.hpp>

#include "core/at_exit.hpp"
#include "core/thread_pool.hpp"
#include "headrace/subscriber.hpp"
#include "relay/relay.hpp"
#include "tools/bench/cpu_cases.hpp"
#include "tools/bench/meters.hpp"

namespace headrace::bench {
namespace {

CpuCase find_cpu_case(std::string_view name) {
  for (CpuCase& one : cpu_cases()) {
    if (one.name == name) return std::move(one);
  }
  reject("--only: `cpu` has no case '{}'", name);
}

/// Copies a buffer that is too large for the caches, on that many threads.
Measurement parallel_copy_baseline(unsigned threads, const Options& options) {
  constexpr std::size_t kPiece = kMiB;
  const Buffer from(MemoryKind::host, 256 * kPiece);
  const Buffer to(MemoryKind::host, from.size());
  ThreadPool pool("hr-bare", threads);
  Measurement result{fmt::format("memcpy on {} thread(s)", pool.size())};
  for (int repeat = 0; repeat < options.repeats(); ++repeat) {
    const std::size_t pieces = pool.size() * from.size() / kPiece;
    const Time start = now();
    for (std::size_t done = 0; done < pieces; done += from.size() / kPiece) {
      pool.parallel_for(from.size() / kPiece, [&](std::size_t piece, unsigned) {
        std::memcpy(to.data() + piece * kPiece, from.data() + piece * kPiece, kPiece);
      });
    }
    result.runs.push_back(gbit_per_second(pieces * kPiece, now() - start));
  }
  return result;
}

struct CpuRun {
  Result result;
  unsigned threads;
};

/// Runs the case's relay here, and its consumer in a second process.
CpuRun run_cpu_case(const CpuCase& one, const std::string& name, const Options& options,
                    std::vector<std::string> changes = {}) {
  changes.insert(changes.end(), options.changes.begin(), options.changes.end());
  Relay relay(Config::of(Setting::parse(one.pipeline(), "the benchmark", changes), {}), {});
  // Checking every byte takes the consumer a core for each 60 Gbit/s or so.
  const unsigned checkers = std::max(relay.plan().compute_threads / 3, 1U);
  Child consumer(own_program(),
                 {"bench", "cpu", "--consume", relay.address().text(), "--only", one.name,
                  "--threads", std::to_string(checkers), options.quick ? "--quick" : "--json"});
  std::string last_line;
  const auto keep_line = [&](const std::string& line) { last_line = line; };
  std::atomic<bool> stop{false};
  NamedThread thread("hr-relay", [&] { relay.run(stop, {}, [](const Report&) {}); });
  const AtExit stopper([&] { stop = true; });
  while (!relay.ready() && !thread.done() && !consumer.wait(5ms, keep_line)) {
  }
  double cores = 0;
  if (!consumer.status()) {
    const CpuMeter meter(&consumer);
    if (!consumer.wait(RateMeter::length(options.repeats(), options.span()), keep_line))
      cores = meter.cores();
  }
  stop = true;
  thread.join();
  if (!consumer.wait(60s, keep_line) || consumer.status() != 0)
    fail("the consumer failed: {}", last_line);
  const Report report = relay.report();
  if (!report.balanced() || report.frames.lost() > 0)
    fail("frames were lost or miscounted, which is a bug in Headrace");
  const auto consumed = nlohmann::json::parse(consumer.output());
  return {{.measured = {name, consumed.at("runs"), cores},
           .frame_bytes = one.frame.size_bytes(),
           .transport = consumed.at("transport")},
          relay.plan().compute_threads};
}

}  // namespace

void measure_cpu(const Options& options) {
  std::optional<Measurement> copy;
  for (const CpuCase& one : cpu_cases()) {
    const std::string name = "cpu, pipeline, " + one.name;
    if (!options.wants(name)) continue;
    auto [result, threads] = run_cpu_case(one, name, options);
    if (!copy) copy = parallel_copy_baseline(threads, options);
    result.baseline = *copy;
    options.report(result);
  }
  const std::string name = "cpu, one core, jungfrau";
  if (!options.wants(name, true)) return;
  // The consumer inherits the relay's core.
  const std::vector<std::string> one_core{
      fmt::format("placement.cores={}", *allowed_cores().rbegin()), "source.threads=1"};
  Result result = run_cpu_case(find_cpu_case("jungfrau"), name, options, one_core).result;
  result.baseline = run_cpu_case(find_cpu_case("scale_offset"), "scale_offset", options, one_core)
                        .result.measured;
  options.report(result);
}

Consumption consume_cpu_case(const std::string& address, const Options& options, unsigned threads) {
  const CpuCase one = find_cpu_case(options.only);
  const std::vector<std::byte> expected = one.expected_frames();
  const std::size_t bytes = expected.size() / CpuCase::kPeriod;
  Subscriber subscriber(address, {.memory = MemoryKind::host, .connect_timeout = 60s});
  Guarded<RateMeter> rate;
  const auto check_all = [&] {
    while (!subscriber.ended()) {
      const auto batch = subscriber.next(1s);
      if (!batch) continue;
      const std::byte* found = batch->data();
      for (const FrameInfo& frame : batch->frames()) {
        if (frame.size != bytes ||
            !one.matches(found, &expected[frame.id % CpuCase::kPeriod * bytes], bytes))
          fail("frame {} is wrong, which is a bug in Headrace or a fault in this machine",
               frame.id);
        found += bytes;
      }
      rate.with(
          [&](RateMeter& meter) { meter.add(batch->size() * one.frame.size_bytes(), now()); });
    }
  };
  std::deque<NamedThread> checkers;
  while (checkers.size() < threads) checkers.emplace_back("hr-consume", check_all);
  for (NamedThread& checker : checkers) checker.join();
  return {{{}, rate.get().runs(options.repeats())}, subscriber.report().path.transport};
}

}  // namespace headrace::bench
