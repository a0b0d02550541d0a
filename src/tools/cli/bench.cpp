#include "core/log.hpp"
#include "core/names.hpp"
#include "core/units.hpp"
#include "tools/bench/compress_bench.hpp"
#include "tools/bench/consumer.hpp"
#include "tools/bench/cpu_bench.hpp"
#include "tools/bench/latency_bench.hpp"
#include "tools/bench/plain_ucx.hpp"
#include "tools/cli/support.hpp"

namespace headrace::cli {
namespace {

constexpr std::array<std::string_view, 10> kBenchNames{
    "transport", "assemble", "process", "pipeline", "pairings",
    "latency",   "cpu",      "stages",  "compress", "python"};
constexpr std::array kBenches{bench::measure_transport, bench::measure_assemble,
                              bench::measure_process,   bench::measure_pipeline,
                              bench::measure_pairings,  bench::measure_latencies,
                              bench::measure_cpu,       bench::measure_stages,
                              bench::measure_compress,  bench::measure_python};

void measure_one_end(const BenchArguments& arguments, const bench::Options& options,
                     MemoryKind memory) {
  const bool listens = !arguments.listen.empty();
  const bench::Remote remote{
      parse_option(listens ? "--listen" : "--connect",
                   listens ? arguments.listen : arguments.connect, Address::parse),
      listens, memory == MemoryKind::automatic ? options.memory() : memory};
  if (remote.address.port() == 0)
    reject("port 0 cannot be used here; give --listen and --connect the same fixed port");
  if (lower_case(arguments.name) == "transport" && remote.address.port() == UINT16_MAX)
    reject(
        "port 65535 cannot be used here, as ucx_perftest takes the next one; choose a lower port");
  if (lower_case(arguments.name) == "transport")
    return bench::measure_remote_transport(options, remote);
  if (lower_case(arguments.name) == "pipeline")
    return bench::measure_remote_pipeline(options, remote);
  reject("only two benchmarks run between hosts; name `transport` or `pipeline`");
}

}  // namespace

Exit benchmark(const BenchArguments& arguments) {
  const MemoryKind memory = parse_option("--memory", arguments.memory, parse_memory_kind);
  bench::Options options{arguments.quick, {}, arguments.only, arguments.changes, arguments.ports};
  if (!arguments.time_arrivals.empty()) {
    print(bench::time_arrivals(arguments.time_arrivals, arguments.consume, memory));
    return Exit::done;
  }
  if (!arguments.hold.empty()) {
    options.hold = parse_option("--hold", arguments.hold, parse_duration);
    if (*options.hold < 100ms || *options.hold > 24h) reject("--hold: give 100ms to 24 hours");
  }
  if (!arguments.consume.empty() && arguments.name == "cpu") {
    print(bench::to_json(bench::consume_cpu_case(arguments.consume, options, arguments.threads)));
    return Exit::done;
  }
  if (!arguments.consume.empty()) {
    print(bench::to_json(bench::consume(arguments.consume, memory, options.repeats(),
                                        arguments.threads, !arguments.copy)));
    return Exit::done;
  }
  if (!arguments.plain_ucx.empty()) {
    print(bench::receive_with_plain_ucx(arguments.plain_ucx, options.repeats()));
    return Exit::done;
  }
  std::span benches{kBenches.begin(), kBenches.size()};
  if (arguments.name.empty()) {
    benches = benches.first(benches.size() - 1);  // The last one needs Python.
  } else {
    benches = benches.subspan(
        parse_option("NAME", arguments.name,
                     [](std::string_view name) { return choose(name, kBenchNames); }),
        1);
  }
  const std::string name = lower_case(arguments.name);
  if (!arguments.changes.empty() && (name == "transport" || name == "stages" || name == "python"))
    reject("--set: `{}` has no pipeline to change", name);
  if (!arguments.cpu) options.gpu = gpu::open_if_usable(0);
  const std::string gpu = options.gpu ? options.gpu->name : "";
  std::vector<bench::Result> results;
  options.report = [&](const bench::Result& result) {
    const std::string text = (results.empty() ? bench::heading(gpu) : "") + bench::row(result);
    results.push_back(result);
    std::fputs(text.c_str(), arguments.json ? stderr : stdout);
    std::fflush(nullptr);
  };

  if (!arguments.listen.empty() || !arguments.connect.empty()) {
    measure_one_end(arguments, options, memory);
  } else {
    if (memory != MemoryKind::automatic)
      reject("--memory works only with --listen or --connect; otherwise use --set output.memory={}",
             name_of(memory));
    // The search for a lossless rate overloads relays on purpose, so their warnings are hidden.
    const log::Options logging = log::options();
    if (logging.min_level > log::Level::debug)
      log::configure({log::Level::error, logging.timestamps});
    for (const auto measure : benches) measure(options);
    if (results.empty()) reject("--only: no row has '{}' in its name", arguments.only);
  }
  if (arguments.json) print(bench::to_json(gpu, results));
  return Exit::done;
}

}  // namespace headrace::cli
