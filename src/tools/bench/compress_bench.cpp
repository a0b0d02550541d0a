// The rows of `headrace bench compress`: the stage alone, and a large detector written to tmpfs.
#include "tools/bench/compress_bench.hpp"

#include <algorithm>
#include <filesystem>
#include <nlohmann/json.hpp>
#include <thread>

#include "core/compressed_frame.hpp"
#include "core/fail.hpp"
#include "core/thread_pool.hpp"
#include "relay/relay.hpp"
#include "tools/bench/copy_baseline.hpp"
#include "tools/bench/known_frames.hpp"
#include "tools/bench/memory_folder.hpp"
#include "tools/bench/meters.hpp"
#include "tools/bench/thread_outlet.hpp"

namespace headrace::bench {
namespace {

using Document = nlohmann::json;

constexpr double kPhotonsPerPixel = 0.1;
constexpr std::uint64_t kModuleRows = 512;
constexpr std::uint64_t kModuleColumns = 1024;

/// Checks and releases the first batches, and returns how many. It takes several if they are small,
/// as they are once the pool is full, or one thread would have to do all the work.
std::size_t check_some(std::span<SharedBatch> batches, ChunkChecker& checker, ThreadPool& helpers) {
  constexpr std::size_t kEnoughFrames = 32;
  std::vector<std::pair<std::uint64_t, Bytes>> chunks;
  std::size_t taken = 0;
  for (; taken < batches.size() && chunks.size() < kEnoughFrames; ++taken) {
    const std::byte* at = batches[taken]->memory.data();
    for (const FrameInfo& frame : batches[taken]->frames) {
      chunks.emplace_back(frame.id, Bytes(at, chunk_bytes_of(frame)));
      at += frame.size;
    }
  }
  helpers.parallel_for(chunks.size(), [&](std::size_t i, unsigned /*worker*/) {
    checker.check(chunks[i].first, chunks[i].second);
  });
  std::ranges::fill(batches.first(taken), nullptr);
  return taken;
}

void check_chunks(ThreadOutlet& outlet, ChunkChecker& checker) {
  ThreadPool helpers("hr-check", std::clamp(usable_cores() / 3, 1U, 6U));
  std::exception_ptr error;
  for (bool last = false; !last;) {
    last = outlet.ended();
    std::vector<SharedBatch> batches = outlet.take();
    if (batches.empty() && !last) outlet.wait(100ms);
    // Batches are still released after an error, or the relay would wait for its pool.
    try {
      for (std::span rest(batches); !rest.empty();) {
        const std::uint64_t before = checker.checked();
        rest = rest.subspan(check_some(rest, checker, helpers));
        outlet.count_delivered(checker.checked() - before);
      }
    } catch (const Error&) {
      error = std::current_exception();
    }
  }
  if (error) std::rethrow_exception(error);
}

Config compressing(Document pipeline, const std::string& signal, const Options& options) {
  pipeline["source"]["type"] = "generator";
  pipeline["test_pattern"]["signal"] = {{"type", "file"}, {"path", signal}};
  pipeline["compute"]["device"] = options.gpu ? "cuda:0" : "cpu";
  pipeline["stages"].push_back({{"type", "compress"}});
  pipeline["output"]["when_full"] = "wait";
  // Every frame is checked, so a slow machine must have time to finish those in its pool.
  pipeline["output"]["close_timeout"] = "600s";
  return Config::of(Setting::parse(pipeline.dump(), "the benchmark", options.changes), {});
}

/// Runs the relay, and measures how fast the frames reach a group, in bytes of the source's frames.
Result time_delivery(const std::string& name, Relay& relay, const char* group,
                     const Options& options) {
  Result result{{name},
                copy_baseline(relay.plan().packet_memory,
                              options.gpu ? MemoryKind::device : MemoryKind::host, options),
                relay.plan().frame_bytes};
  NamedThread thread("hr-relay", [&] {
    relay.run(DeferredInterrupt::came, RateMeter::length(options.repeats(), options.span()),
              [](const Report&) {});
  });
  while (!relay.ready() && !thread.done()) std::this_thread::sleep_for(1ms);
  const CpuMeter cpu;
  RateMeter rate;
  for (std::uint64_t seen = 0; !thread.done(); std::this_thread::sleep_for(5ms)) {
    const std::uint64_t delivered = relay.report().groups[group].delivered;
    if (delivered == seen) continue;
    rate.add((delivered - std::exchange(seen, delivered)) * result.frame_bytes, now());
    result.measured.cores = cpu.cores();
  }
  thread.join();
  result.measured.runs = rate.runs(options.repeats());
  return result;
}

/// Throws Error unless every frame that the source made has been checked.
void finish_row(Result& result, const Report& report, const ChunkChecker& checker) {
  const FrameCounts& frames = report.frames;
  if (frames.incomplete + frames.missing > 0 || checker.checked() != frames.complete) {
    fail("{} of {} frames came out, which is a fault in Headrace", checker.checked(),
         frames.complete + frames.incomplete + frames.missing);
  }
  result.measured.note =
      fmt::format("{:.0f} frames/s; {} checked; {:.2f} times smaller, and {:.2f} with the library",
                  result.measured.median() * 1e9 / 8 / static_cast<double>(result.frame_bytes),
                  checker.checked(), checker.ratio(), checker.ratio_of_library());
}

void measure_alone(const char* label, DType dtype, bool essential,
                   const std::function<Signal()>& make, const Options& options) {
  const std::string name = fmt::format("compress, {}, {}", label, name_of(dtype));
  if (!options.wants(name, essential)) return;
  const Signal frames = make();
  const Document pipeline{
      {"frame", {{"shape", {kModuleRows, kModuleColumns}}, {"dtype", name_of(dtype)}}},
      {"layout", {{"preset", "dqri"}}}};
  const Config config = compressing(pipeline, MemoryFolder().write("frames.raw", frames), options);
  if (config.memory.value == MemoryKind::device)
    reject("--set: the chunks are checked on the host, so output.memory cannot be device");
  ChunkChecker checker(frames, size_of(dtype));
  Relay relay(config, std::nullopt);
  ThreadOutlet outlet([&](ThreadOutlet& own) { check_chunks(own, checker); });
  relay.add_outlet(outlet);
  Result result = time_delivery(name, relay, kDefaultGroup, options);
  finish_row(result, relay.report(), checker);
  options.report(result);
}

/// Reads the recording as a `recording` source does.
void check_recording(const std::filesystem::path& path, ChunkChecker& checker) {
  const Document pipeline{{"source", {{"type", "recording"}, {"path", path}}}};
  const Config config = Config::of(Setting::parse(pipeline.dump(), "the benchmark"), {});
  const auto feed = config.frame_source->make_feed({.memory = MemoryKind::host, .batch = 16});
  std::optional<std::uint64_t> previous;
  for (feed->open(); !feed->ended();) {
    const FrameBurst burst = feed->read(1s).value_or(FrameBurst{});
    const std::byte* chunk = burst.data.get();
    for (const FrameInfo& frame : burst.frames) {
      if (previous && frame.id != *previous + 1)
        fail("the file has frame {} after {}, which is a fault in Headrace", frame.id, *previous);
      previous = frame.id;
      checker.check(frame.id, {std::exchange(chunk, chunk + frame.size), chunk_bytes_of(frame)});
    }
  }
}

/// `most_frames` ends the run before it fills the memory.
Config jungfrau_pipeline(const Signal& photons, std::uint64_t modules, std::uint64_t most_frames,
                         const Options& options) {
  const MemoryFolder inputs;
  const JungfrauRun run(photons);
  const Document pedestal{
      {"path", inputs.write("pedestal.raw", std::as_bytes(std::span(run.pedestals)))},
      {"dtype", "float32"}};
  const Document calibrate{{"type", "jungfrau"},
                           {"pedestal", pedestal},
                           {"gain", JungfrauRun::kGains},
                           {"energy", JungfrauRun::kKev},
                           {"dtype", "int16"}};
  const Document pipeline{
      {"source", {{"frames", most_frames}}},
      {"frame", {{"shape", {modules * kModuleRows, kModuleColumns}}, {"dtype", "uint16"}}},
      {"layout", {{"preset", "sls"}, {"parts", {modules, 1}}}},
      {"stages", Document::array({calibrate})},
      {"record", {{"frames_per_file", 1000}}}};
  return compressing(pipeline, inputs.write("frames.raw", run.raw), options);
}

void measure_jungfrau(const Options& options) {
  const std::uint64_t modules = options.quick ? 2 : 18;
  const std::string name = fmt::format("compress, Jungfrau of {} modules to tmpfs", modules);
  if (!options.wants(name)) return;
  const MemoryFolder folder;
  if (const std::uint64_t least = modules * 64 * kMiB; folder.room() < least) {
    const std::string why_not = fmt::format("it needs {} in /dev/shm", format_size(least));
    return options.report({{.name = name, .note = why_not}, {}, modules * kMiB});
  }
  const Signal photons =
      make_photons<std::int16_t>(modules * kModuleRows * kModuleColumns, kPhotonsPerPixel);
  ChunkChecker checker(photons, sizeof(std::int16_t));
  const auto most_frames =
      static_cast<std::uint64_t>(0.5 * static_cast<double>(folder.room() * kKnownFrames) *
                                 checker.ratio_of_library() / static_cast<double>(photons.size()));
  const Config config = jungfrau_pipeline(photons, modules, most_frames, options);
  const SaveOptions save{.path = folder.path() / "scan.h5", .record = config.record};
  auto relay = std::make_unique<Relay>(config, save);
  Result result = time_delivery(name, *relay, kFileGroup, options);
  const Report report = std::exchange(relay, nullptr)->report();
  check_recording(save.path, checker);
  finish_row(result, report, checker);
  options.report(result);
}

}  // namespace

void measure_compress(const Options& options) {
  using enum DType;
  constexpr std::size_t kPixels = kModuleRows * kModuleColumns;
  const auto photons = [](auto make, double mean) { return [=] { return make(kPixels, mean); }; };
  measure_alone("0.01 photons", int16, false, photons(make_photons<std::int16_t>, 0.01), options);
  measure_alone("0.1 photons", int16, true, photons(make_photons<std::int16_t>, 0.1), options);
  measure_alone("10 photons", int16, false, photons(make_photons<std::int16_t>, 10), options);
  measure_alone("0.1 photons", uint8, false, photons(make_photons<std::uint8_t>, 0.1), options);
  measure_alone("0.1 photons", uint32, false, photons(make_photons<std::uint32_t>, 0.1), options);
  measure_alone("noise", uint16, false, [] { return make_noise(2 * kPixels); }, options);
  measure_jungfrau(options);
}

}  // namespace headrace::bench
