#include <deque>
#include <thread>

#include "core/at_exit.hpp"
#include "core/doorbell.hpp"
#include "core/fail.hpp"
#include "core/log.hpp"
#include "core/thread.hpp"
#include "headrace/publisher.hpp"
#include "pattern/stamps.hpp"
#include "tools/bench/consumer.hpp"
#include "tools/bench/meters.hpp"
#include "tools/bench/perftest.hpp"
#include "tools/bench/plain_ucx.hpp"
#include "tools/bench/tcp_bench.hpp"

namespace headrace::bench {
namespace {

constexpr std::uint64_t kDefaultFrame = 128 * kKiB;

struct Stream {
  MemoryKind memory = MemoryKind::host;
  std::size_t pool_bytes = 0;
  std::uint32_t frames_per_slot = 0;
  std::uint64_t frame_bytes = kDefaultFrame;
  bool tcp = false;
  /// The time between slots. If 0, they are published as fast as possible.
  Duration interval{};
  /// The number of threads at each end.
  unsigned threads = 1;

  [[nodiscard]] PublisherOptions publishing() const {
    return {.frame = ArrayType{DType::uint64, {frame_bytes / 8}},
            .memory = memory,
            .pool_bytes = pool_bytes,
            .log = [](std::string_view) {}};
  }
};

Stream default_stream(MemoryKind memory) {
  return memory == MemoryKind::device ? Stream{memory, 2 * kGiB, 128}
                                      : Stream{memory, PublisherOptions().pool_bytes, 16};
}

/// Writes every byte of each frame. The stamps depend on the frame's id, so the threads must
/// publish in the order in which they borrowed.
void produce(Publisher& publisher, const Stream& stream, const Options& options) {
  const Time end = now() + RateMeter::length(options.repeats(), options.span());
  std::mutex borrowing;
  std::uint64_t next_id = 0;
  std::atomic<std::uint64_t> published{0};
  const auto work = [&] {
    const auto on_gpu = stream.memory == MemoryKind::host ? nullptr : gpu::make_stream();
    for (Time time = now(); time < end; time = now()) {
      std::unique_lock lock(borrowing);
      Slot slot = publisher.borrow_frames(stream.frames_per_slot);
      const StampedFrames frames{std::exchange(next_id, next_id + stream.frames_per_slot),
                                 stream.frames_per_slot,
                                 static_cast<std::uint32_t>(stream.frame_bytes / 8)};
      lock.unlock();
      if (on_gpu) write_stamps_on_gpu(frames, slot.data(), on_gpu.get());
      if (!on_gpu) write_stamps(frames, slot.data());
      while (published != frames.first_id) std::this_thread::yield();
      const AtExit end_turn([&] { published += frames.count; });
      on_gpu ? publisher.publish_after(std::move(slot), on_gpu.get())
             : publisher.publish(std::move(slot));
      if (stream.interval > 100us) std::this_thread::sleep_until(time + stream.interval);
      while (now() < time + stream.interval) std::this_thread::yield();
    }
  };
  std::deque<NamedThread> workers;
  for (unsigned thread = 1; thread < stream.threads; ++thread)
    workers.emplace_back("hr-produce", work);
  work();
  for (NamedThread& worker : workers) worker.join();
}

Result stream_locally(const std::string& name, const Stream& stream, const Options& options) {
  Publisher publisher("127.0.0.1:0", stream.publishing());
  std::vector<std::string> variables;
  if (stream.tcp)
    variables = {stream.memory == MemoryKind::host ? "UCX_TLS=tcp" : "UCX_TLS=tcp,cuda_copy"};
  ConsumerProcess consumer(publisher.address(), stream.memory, options, stream.threads, variables);
  while (!publisher.wait_for_consumers(1, 20ms)) consumer.check();
  const CpuMeter cpu(&consumer.child());
  produce(publisher, stream, options);
  const double cores = cpu.cores();
  publisher.close();
  Consumption consumed = consumer.finish();
  const PublisherReport report = publisher.report();
  if (report.groups.at("default").delivered != report.published) fail("{} lost frames", name);
  consumed.measured.name = name;
  consumed.measured.cores = cores;
  if (stream.interval > Duration::zero()) consumed.measured.runs.clear();
  if (consumed.in_place && !consumed.measured.runs.empty())
    consumed.measured.note = "Headrace hands batches over in place, and ucx_perftest copies them";
  return {.measured = consumed.measured,
          .frame_bytes = stream.frame_bytes,
          .transport = consumed.transport};
}

Perftest perftest_for(const Stream& stream, const Options& options) {
  return Perftest::of_rate(stream.frames_per_slot * stream.frame_bytes, stream.memory, stream.tcp,
                           stream.threads, options.span());
}

/// Reports one measurement twice: beside plain UCX, which does the same work, and beside
/// ucx_perftest, which touches no byte.
void measure_host_memory(const std::string& name, const Stream& stream, const Options& options,
                         bool essential) {
  const std::string same_work = name + ", against plain UCX";
  const std::string untouched = name + ", against ucx_perftest";
  if (!options.wants(same_work, essential) && !options.wants(untouched, essential)) return;
  Result result = stream_locally(untouched, stream, options);
  if (options.wants(same_work, essential)) {
    Result fair = result;
    fair.measured.name = same_work;
    fair.measured.note.clear();
    fair.baseline =
        PlainUcx{stream.frames_per_slot, stream.frame_bytes, stream.pool_bytes, stream.threads}.run(
            options);
    options.report(fair);
  }
  if (!options.wants(untouched, essential)) return;
  result.baseline = perftest_for(stream, options).run(options.quick ? 1 : options.repeats());
  options.report(result);
}

}  // namespace

void measure_transport(const Options& options) {
  const int repeats = options.quick ? 1 : options.repeats();
  const auto rate = [&](const std::string& name, const Stream& stream, bool essential) {
    if (!options.wants(name, essential)) return;
    Result result = stream_locally(name, stream, options);
    // ucx_perftest takes seconds to start CUDA, so it runs only once for device memory.
    result.baseline =
        perftest_for(stream, options).run(stream.memory == MemoryKind::device ? 1 : repeats);
    options.report(result);
  };
  if (options.gpu) rate("transport, device memory", default_stream(MemoryKind::device), true);
  Stream host = default_stream(MemoryKind::host);
  measure_host_memory("transport, host memory, default pool", host, options, true);
  host.threads = 3;
  if (usable_cores() >= 8)
    measure_host_memory("transport, host memory, 3 threads", host, options, false);
  measure_tcp(options);

  constexpr std::uint64_t kSmall = 64;
  for (const Duration interval : {Duration(20us), Duration(1ms)}) {
    const std::string name = fmt::format("transport, 64 bytes every {} us", interval / 1us);
    if (!options.wants(name)) continue;
    Result result =
        stream_locally(name, {MemoryKind::host, 8 * kMiB, 1, kSmall, false, interval}, options);
    result.baseline = Perftest{true, kSmall, 100'000}.run(1);
    options.report(result);
  }
}

Result stream_over_tcp(const std::string& name, const TcpStream& stream, const Options& options) {
  const std::uint64_t frame_bytes = std::min(stream.batch_bytes, kDefaultFrame);
  return stream_locally(
      name,
      {.memory = stream.memory,
       .pool_bytes = stream.pool_bytes,
       .frames_per_slot = static_cast<std::uint32_t>(stream.batch_bytes / frame_bytes),
       .frame_bytes = frame_bytes,
       .tcp = true},
      options);
}

void measure_remote_transport(const Options& options, const Remote& remote) {
  const Stream stream = default_stream(remote.memory);
  const Perftest baseline = perftest_for(stream, options);
  const Address perftest_address = remote.address.with_port(remote.address.port() + 1);
  if (remote.listens) {
    Publisher publisher(remote.address.text(), stream.publishing());
    const auto server = baseline.start_server(perftest_address);
    log::info("listening on {}", publisher.address());
    publisher.wait_for_consumers(1);
    produce(publisher, stream, options);
    publisher.close();
    if (server) server->wait(60s, [](const std::string&) {});
    return;
  }
  Consumption consumed = consume(remote.address.text(), remote.memory, options.repeats());
  options.report({.measured = {.name = "transport, from " + remote.address.host(),
                               .runs = consumed.measured.runs},
                  .baseline = baseline.run_client(perftest_address),
                  .frame_bytes = consumed.frame_bytes,
                  .transport = consumed.transport});
}

}  // namespace headrace::bench
