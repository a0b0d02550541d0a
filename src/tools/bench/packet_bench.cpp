// The rows that start from packets: assemble, process and pipeline.
#include <algorithm>
#include <nlohmann/json.hpp>
#include <thread>

#include "core/log.hpp"
#include "tools/bench/copy_baseline.hpp"
#include "tools/bench/from_memory.hpp"
#include "tools/bench/meters.hpp"
#include "tools/bench/running_relay.hpp"
#include "tools/bench/veth.hpp"
#include "transport/ucx/environment.hpp"
#include "transport/ucx/log.hpp"

namespace headrace::bench {
namespace {

using Document = nlohmann::json;

constexpr std::uint64_t kMinHeldFrames = 1'600'000;

/// How much of the relay a row includes.
enum class Scope : std::uint8_t { assemble, process, pipeline };

Document default_frames(const char* preset) {
  return {{"frame", {{"shape", {256, 256}}, {"dtype", "uint16"}}},
          {"layout", {{"preset", preset}}}};
}

/// Frames of about 128 KiB, with one packet for each row of pixels.
Document frames_of_rows(std::uint32_t payload) {
  const Document fields{{"frame", {{"at", 0}, {"type", "u32be"}}},
                        {"row", {{"at", 4}, {"type", "u32be"}}}};
  return {{"frame", {{"shape", {128 * kKiB / payload, payload / 2}}, {"dtype", "uint16"}}},
          {"layout",
           {{"fields", fields},
            {"frame_id", "frame"},
            {"position", fmt::format("row * {}", payload)},
            {"payload", {{"at", 8}}}}}};
}

/// Each port needs one core to receive and one to send. Three ports for every eight cores leaves
/// two for the rest of the pipeline.
unsigned many_ports(const Options& options) {
  return options.ports > 0 ? options.ports : std::clamp(usable_cores() * 3 / 8, 1U, 12U);
}

Document udp_source(unsigned ports, bool offload) {
  return {{"type", "udp"},
          {"listen", std::vector<std::string>(ports, "127.0.0.1:0")},
          {"offload", offload}};
}

Config config_of(Document pipeline, const Document& source, Scope scope, const Options& options,
                 const std::string& listen = "127.0.0.1:0") {
  pipeline["source"] = source;
  pipeline["compute"] = {{"device", options.gpu ? "cuda:0" : "cpu"}};
  // Senders that share a port, or a NIC's queue, drift apart, which needs a wide window. spead2
  // gets the same number of open heaps.
  const bool one_port = source.value("listen", Document()).size() == 1 && usable_cores() >= 8;
  if (one_port || source["type"] == "xdp") pipeline["assemble"] = {{"window", 512}};
  if (scope != Scope::assemble)
    pipeline["stages"] = {{{"type", "scale_offset"}, {"scale", 1.25}, {"offset", -32}}};
  if (scope == Scope::pipeline) pipeline["output"] = {{"listen", listen}, {"wait_for", 1}};
  return Config::of(Setting::parse(pipeline.dump(), "the benchmark", options.changes), {});
}

Result result_of(const std::string& name, const Config& config, Measurement measured,
                 const Consumption& consumed) {
  measured.name = name;
  return {.measured = std::move(measured),
          .frame_bytes = config.layout->frame_bytes(),
          .packets_per_frame = config.pattern->writer().pieces().size(),
          .transport = consumed.transport};
}

/// One sending thread cannot saturate a receiver, so several send to a lone port.
LoadGenerator::Load load_for(const Config& config, unsigned senders_to_one_port = 4) {
  const bool several = target_of(config).addresses.size() == 1 && usable_cores() >= 8;
  return {.senders = several ? senders_to_one_port : 1, .interface = kSenderInterface};
}

struct Baseline {
  const char* name;
  std::function<std::unique_ptr<Receiver>(const Config&)> make;
};

Result find_lossless(const std::string& name, const Config& config, const Options& options,
                     const Baseline& baseline, const LoadGenerator::Load& load) {
  Measurement bare;
  try {
    bare = LoadGenerator(config, *baseline.make(config), load).search(options);
  } catch (const Error& error) {
    bare.note = error.what();
  }
  bare.name = baseline.name;
  RunningRelay relay(config, options);
  const Measurement measured = LoadGenerator(config, relay, load).search(options);
  Result result = result_of(name, config, measured, relay.finish());
  result.baseline = bare;
  return result;
}

const char* offloads(bool on) { return on ? "" : ", no offloads"; }

void measure_latency(const std::string& name, const Config& config, double gbit,
                     const Options& options) {
  RunningRelay relay(config, options);
  LoadGenerator generator(config, relay, load_for(config));
  const LoadGenerator::Outcome outcome =
      generator.trial(gbit, generator.frames_for(gbit, 4 * options.span()), true);
  const Consumption consumed = relay.finish();
  options.report(result_of(name, config,
                           {{},
                            {outcome.received_gbit},
                            outcome.cores,
                            consumed.measured.latency,
                            outcome.lossless ? "" : "frames were lost at this rate"},
                           consumed));
}

/// `type` is the source's, which `label` names in the row.
void measure_over_veth(const char* label, const std::string& type, const Baseline& baseline,
                       const Options& options) {
  const unsigned threads = many_ports(options);
  const std::string name = fmt::format("pipeline, {} over veth, {} port(s)", label, threads);
  if (!options.wants(name)) return;
  // The consumer would otherwise try for ever to connect in the pair's namespace.
  if (ucx::version().starts_with("1.13.") &&
      !find_variable(own_variables(), {"UCX_CM_USE_ALL_DEVICES"})) {
    const std::string why_not = "with UCX 1.13, it needs UCX_CM_USE_ALL_DEVICES=n";
    return options.report({{.name = name, .note = why_not}, {}, 128 * kKiB});
  }
  Document source{{"type", type}, {"interface", kReceiverInterface}};
  for (unsigned port = 0; port < threads; ++port) source["port"].push_back(4096 + port);
  const auto measure = [&] {
    const Config config = config_of(default_frames("dqri"), source, Scope::pipeline, options);
    try {
      options.report(find_lossless(name, config, options, baseline, load_for(config)));
    } catch (const InputError& refusal) {
      // The kernel may lack AF_XDP, or the process the privileges.
      options.report({{.name = name, .note = refusal.what()}, {}, 128 * kKiB});
    }
  };
  // An xdp source has a thread for each queue, and an ethernet source one for each port.
  const std::string why_not = with_private_veth(measure, type == "xdp" ? threads : 1);
  if (!why_not.empty()) options.report({{.name = name, .note = why_not}, {}, 128 * kKiB});
}

/// The baseline is the same relay with one thread, under the same senders.
void measure_shared_port(const Options& options) {
  const unsigned threads = std::clamp(usable_cores() / 4, 2U, 4U);
  const std::string name = fmt::format("assemble, UDP, one port, {} threads, no offloads", threads);
  if (!options.wants(name)) return;
  Document source = udp_source(1, false);
  source["threads"] = threads;
  Options alone = options;
  alone.changes.emplace_back("source.threads=1");
  const auto one_thread = [&](const Config& /*config*/) {
    return std::make_unique<RunningRelay>(
        config_of(default_frames("dqri"), source, Scope::assemble, alone), options);
  };
  const Config config = config_of(default_frames("dqri"), source, Scope::assemble, options);
  options.report(find_lossless(name, config, options, {"one thread", one_thread},
                               load_for(config, 2 * threads)));
}

}  // namespace

void from_memory(const std::string& name, const Config& config, const Options& options,
                 bool has_baseline) {
  const MemoryKind packets = options.gpu ? MemoryKind::pinned : MemoryKind::host;
  const MemoryKind frames = options.gpu ? MemoryKind::device : MemoryKind::host;
  const Measurement baseline =
      has_baseline ? copy_baseline(packets, frames, options) : Measurement();
  RunningRelay relay(config, options);
  const CpuMeter cpu(relay.child());
  std::this_thread::sleep_for(RateMeter::length(options.repeats(), options.span()));
  const double cores = cpu.cores();
  const Consumption consumed = relay.finish();
  Result result = result_of(name, config, consumed.measured, consumed);
  if (result.measured.median() == 0) result.measured.note = "the stream ended too soon to be timed";
  result.measured.cores = cores;
  result.baseline = baseline;
  options.report(result);
}

void measure_assemble(const Options& options) {
  const unsigned ports = many_ports(options);
  for (const bool large : {true, false}) {
    for (const bool offload : {true, false}) {
      const std::string name = fmt::format("assemble, UDP, {}, {} port(s){}",
                                           large ? "8 KiB" : "1,400 B", ports, offloads(offload));
      if (!options.wants(name)) continue;
      const Config config = config_of(large ? default_frames("dqri") : frames_of_rows(1400),
                                      udp_source(ports, offload), Scope::assemble, options);
      options.report(find_lossless(name, config, options, {"bare sockets", make_bare_sockets},
                                   load_for(config)));
    }
  }
  measure_shared_port(options);
  for (const bool offload : {true, false}) {
    const std::string name = fmt::format("assemble, SPEAD, one thread{}", offloads(offload));
    if (!options.wants(name)) continue;
    const Config config =
        config_of(default_frames("spead"), udp_source(1, offload), Scope::assemble, options);
    Result result =
        find_lossless(name, config, options, {"spead2", make_spead2_receiver}, load_for(config));
    // An existing note is kept as it is, because bench/chart.py matches its exact text.
    if (result.measured.note.empty() && !result.baseline.runs.empty()) {
      result.measured.note = fmt::format(
          "not like for like: Headrace also uses an assembly thread{}, and spead2 has one worker",
          options.gpu ? " and the GPU" : "");
    }
    options.report(result);
  }
  for (unsigned threads = 1; threads == 1 || threads <= std::min(usable_cores() / 4, 4U);
       threads *= 4) {
    const std::string name = fmt::format("assemble, 256 B from memory, {} thread(s)", threads);
    if (!options.wants(name, threads == 1)) continue;
    const Document source{{"type", "generator"}, {"threads", threads}};
    from_memory(name, config_of(frames_of_rows(256), source, Scope::assemble, options), options,
                false);
  }
  measure_formats(options);
}

void measure_process(const Options& options) {
  const std::string name = "process, from memory";
  if (!options.wants(name, true)) return;
  from_memory(name,
              config_of(default_frames("dqri"), {{"type", "generator"}}, Scope::process, options),
              options, true);
}

void measure_pipeline(const Options& options) {
  const Document frames = default_frames("dqri");
  if (const std::string name = "pipeline, from memory"; options.wants(name, true))
    from_memory(name, config_of(frames, {{"type", "generator"}}, Scope::pipeline, options), options,
                true);
  if (const std::string name = "pipeline, frames of one 1 KiB packet"; options.wants(name)) {
    Document small = frames_of_rows(kKiB);
    small["frame"]["shape"][0] = 1;
    from_memory(name, config_of(small, {{"type", "generator"}}, Scope::pipeline, options), options,
                true);
  }
  const unsigned ports = many_ports(options);
  for (const bool offload : {true, false}) {
    const std::string name =
        fmt::format("pipeline, UDP, 8 KiB, {} port(s){}", ports, offloads(offload));
    const std::string half = "pipeline, UDP, at half that rate";
    if (!options.wants(name, offload) && !(offload && options.wants(half))) continue;
    const Config config = config_of(frames, udp_source(ports, offload), Scope::pipeline, options);

    LoadGenerator::Load load = load_for(config);
    if (offload && options.gpu) load.min_held_frames = kMinHeldFrames;
    const Baseline baseline = options.gpu ? Baseline{"sockets to the GPU", make_sockets_to_gpu}
                                          : Baseline{"bare sockets", make_bare_sockets};
    const Result result = find_lossless(name, config, options, baseline, load);
    options.report(result);
    if (offload && options.wants(half, true) && !result.measured.runs.empty())
      measure_latency(half, config, result.measured.median() / 2, options);
  }
  measure_over_veth("raw Ethernet", "ethernet", {"bare AF_PACKET rings", make_bare_rings}, options);
  measure_over_veth("AF_XDP", "xdp", {"bare AF_XDP sockets", make_bare_xdp_sockets}, options);
}

void measure_remote_pipeline(const Options& options, const Remote& remote) {
  if (remote.listens) {
    Config config = config_of(default_frames("dqri"), {{"type", "generator"}}, Scope::pipeline,
                              options, remote.address.text());
    config.memory.value = remote.memory;
    const std::atomic<bool> never{false};
    Relay(config, std::nullopt)
        .run(never, RateMeter::length(options.repeats(), options.span()), [](const Report&) {});
    return;
  }
  const Consumption consumed = consume(remote.address.text(), remote.memory, options.repeats());
  options.report({.measured = {"pipeline, from " + remote.address.host(), consumed.measured.runs},
                  .frame_bytes = consumed.frame_bytes,
                  .transport = consumed.transport});
}

}  // namespace headrace::bench
