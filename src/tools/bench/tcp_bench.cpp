#include "tools/bench/tcp_bench.hpp"

#include <deque>

#include "core/fail.hpp"
#include "core/thread.hpp"
#include "tools/bench/meters.hpp"
#include "tools/bench/perftest.hpp"
#include "transport/tcp/data_connections.hpp"
#include "transport/wire/control_socket.hpp"

namespace headrace::bench {
namespace {

// This is enough to make system calls cheap, and stays in a core's cache.
constexpr std::size_t kPlainBuffer = 256 * kKiB;

/// Sends one buffer again and again over a loopback connection, as iperf does, and returns the rate
/// of each repeat.
std::vector<double> stream_over_plain_socket(const Options& options) {
  ControlListener listener(Address::parse("127.0.0.1:0"));
  const FileDescriptor sending(socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0));
  if (connect(sending.get(), listener.address().data(), listener.address().size()) != 0)
    fail("cannot connect over loopback: {}", errno_text());
  Doorbell().wait(1s, std::array{listener.fd()});
  const FileDescriptor receiving(accept4(listener.fd(), nullptr, nullptr, SOCK_CLOEXEC));
  if (!receiving) fail("cannot accept over loopback: {}", errno_text());

  const Time end = now() + RateMeter::length(options.repeats(), options.span());
  const NamedThread sender("hr-bare", [&] {
    const std::vector<std::byte> buffer(kPlainBuffer, std::byte{1});
    while (now() < end && send(sending.get(), buffer.data(), buffer.size(), MSG_NOSIGNAL) > 0) {
    }
    shutdown(sending.get(), SHUT_WR);
  });
  RateMeter meter;
  std::vector<std::byte> buffer(kPlainBuffer);
  for (ssize_t got = 0; (got = recv(receiving.get(), buffer.data(), buffer.size(), 0)) > 0;)
    meter.add(static_cast<std::uint64_t>(got), now());
  return meter.runs(options.repeats());
}

Measurement measure_plain_sockets(unsigned count, const Options& options) {
  std::vector<std::vector<double>> rates(count);
  std::deque<NamedThread> receivers;
  const CpuMeter cpu;
  for (std::vector<double>& runs : rates)
    receivers.emplace_back("hr-bare", [&] { runs = stream_over_plain_socket(options); });
  for (NamedThread& receiver : receivers) receiver.join();
  Measurement sum{fmt::format("{} plain socket(s)", count), std::vector<double>(options.repeats()),
                  cpu.cores()};
  for (const std::vector<double>& runs : rates) {
    for (std::size_t run = 0; run < runs.size(); ++run) sum.runs[run] += runs[run];
  }
  return sum;
}

}  // namespace

void measure_tcp(const Options& options) {
  const unsigned connections = std::max(allowed_data_connections(), 1U);
  const auto rows = [&](const std::string& what, const TcpStream& stream, bool essential) {
    const std::string name = "transport, TCP, " + what;
    const std::string second_name = name + ", against UCX";
    const bool first = options.wants(name, essential);
    // ucx_perftest takes seconds to start CUDA, and would stage each message through the host.
    const bool second = options.wants(second_name, essential) && stream.memory == MemoryKind::host;
    if (!first && !second) return;
    Result result = stream_over_tcp(name, stream, options);
    if (first) {
      result.baseline = measure_plain_sockets(connections, options);
      options.report(result);
    }
    if (!second) return;
    result.measured.name = second_name;
    result.baseline =
        Perftest::of_rate(stream.batch_bytes, stream.memory, true, connections, options.span())
            .run(options.quick ? 1 : options.repeats());
    options.report(result);
  };
  rows("pool of 16 MiB", {MemoryKind::host, 16 * kMiB, kMiB}, true);
  rows("pool of 1 GiB", {MemoryKind::host, kGiB, 2 * kMiB}, false);
  rows("batches of 128 KiB", {MemoryKind::host, 256 * kMiB, 128 * kKiB}, false);
  if (options.gpu) rows("device memory", {MemoryKind::device, 2 * kGiB, 16 * kMiB}, false);
}

}  // namespace headrace::bench
