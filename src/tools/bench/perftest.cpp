#include "tools/bench/perftest.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <deque>
#include <sstream>
#include <thread>

#include "core/file_descriptor.hpp"
#include "core/thread.hpp"
#include "core/units.hpp"
#include "transport/ucx/links.hpp"
#include "transport/ucx/log.hpp"

namespace headrace::bench {
namespace {

/// Prefers the ucx_perftest that belongs to this program's UCX over one on the PATH.
std::optional<std::filesystem::path> perftest_program() {
  const std::filesystem::path own = ucx::library().parent_path() / "../bin/ucx_perftest";
  std::error_code ignored;
  return std::filesystem::exists(own, ignored) ? own : find_program("ucx_perftest");
}

std::vector<std::string> variables_for(const Perftest& test, const Address& address) {
  std::vector<std::string> variables{test.tcp ? "UCX_TLS=tcp" : "UCX_MM_ERROR_HANDLING=y"};
  if (address.is_loopback()) variables.emplace_back("UCX_NET_DEVICES=lo");
  if (const std::uint32_t segment = ucx::tcp_segment_bytes(address); segment > 0) {
    for (const char* direction : {"TX", "RX"})
      variables.push_back(fmt::format("UCX_TCP_{}_SEG_SIZE={}", direction, segment));
  }
  return variables;
}

Address free_tcp_address() {
  const Address any = Address::parse("127.0.0.1:0");
  const FileDescriptor probe(socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0));
  sockaddr_storage bound{};
  socklen_t size = sizeof bound;
  if (bind(probe.get(), any.data(), any.size()) != 0 ||
      getsockname(probe.get(), reinterpret_cast<sockaddr*>(&bound), &size) != 0) {
    return any;
  }
  return Address(bound);
}

/// Parses the last line of numbers in the output. It starts with the iterations, and then has the
/// median, recent and overall time for a message, in microseconds.
std::vector<double> final_figures(const std::string& output) {
  std::vector<double> last;
  std::istringstream lines(output);
  for (std::string line; std::getline(lines, line);) {
    std::ranges::replace(line, ',', ' ');
    std::istringstream words(line);
    std::vector<double> figures;
    for (double figure = 0; words >> figure;) figures.push_back(figure);
    if (figures.size() >= 4) last = figures;
  }
  return last;
}

/// Runs one repeat, with a server and a client for each thread.
Measurement run_side_by_side(const Perftest& test) {
  std::vector<Measurement> pairs(test.threads);
  std::deque<NamedThread> threads;
  for (Measurement& pair : pairs) {
    threads.emplace_back("hr-bare", [&test, &pair] {
      const Address address = free_tcp_address();
      const auto server = test.start_server(address);
      pair = test.run_client(address);
    });
  }
  for (NamedThread& thread : threads) thread.join();
  double sum = 0;
  for (const Measurement& pair : pairs) {
    if (pair.runs.empty()) return pair;
    sum += pair.runs.front();
  }
  return {pairs.front().name + (test.threads > 1 ? fmt::format(", {} pairs", test.threads) : ""),
          {sum}};
}

}  // namespace

Perftest Perftest::of_rate(std::uint64_t bytes, MemoryKind memory, bool tcp, unsigned threads,
                           Duration span) {
  const bool within_gpu = memory == MemoryKind::device && bytes >= kMiB;
  const double expected_gbit = tcp ? 20 : within_gpu ? 2000 : 60;
  const double messages = expected_gbit * 1e9 / 8 * in_seconds(span) / static_cast<double>(bytes);
  return {false, bytes, static_cast<std::uint64_t>(messages) + 1, memory, tcp, threads};
}

std::unique_ptr<Child> Perftest::start_server(const Address& address) const {
  const auto program = perftest_program();
  if (!program) return nullptr;
  return std::make_unique<Child>(*program,
                                 std::vector<std::string>{"-p", std::to_string(address.port())},
                                 variables_for(*this, address));
}

Measurement Perftest::run_client(const Address& server) const {
  const char* const test = latency ? "ucp_am_lat" : "ucp_am_bw";
  Measurement result{fmt::format("{} -e, {}", test, format_size(bytes))};
  const auto program = perftest_program();
  if (!program) {
    result.note = "ucx_perftest is not installed";
    return result;
  }
  const std::vector<std::string> arguments{server.host(),
                                           "-p",
                                           std::to_string(server.port()),
                                           "-t",
                                           test,
                                           "-e",
                                           "-f",
                                           "-v",
                                           "-s",
                                           std::to_string(bytes),
                                           "-n",
                                           std::to_string(messages),
                                           "-w",
                                           std::to_string(messages / 10 + 1),
                                           "-m",
                                           memory == MemoryKind::device ? "cuda" : "host"};
  // The client fails at once if its server is not up yet, so it is retried.
  for (const Time deadline = now() + 10s; now() < deadline; std::this_thread::sleep_for(50ms)) {
    Child client(*program, arguments, variables_for(*this, server));
    std::string output;
    client.wait(60s, [&](const std::string& line) { output += line; });
    output += client.output();
    if (const std::vector<double> figures = final_figures(client.output()); !figures.empty()) {
      if (latency) result.latency = {figures[1]};
      if (!latency) result.runs = {8e-3 * static_cast<double>(bytes) / figures[3]};
      result.note.clear();
      break;
    }
    result.note = "ucx_perftest failed: " + output.substr(0, output.find('\n'));
    if (output.find("refused") == std::string::npos) break;
  }
  return result;
}

Measurement Perftest::run(int repeats) const {
  Measurement all;
  for (int repeat = 0; repeat < repeats && all.note.empty(); ++repeat) {
    std::vector<double> runs = std::move(all.runs);
    all = run_side_by_side(*this);
    all.runs.insert(all.runs.begin(), runs.begin(), runs.end());
  }
  return all;
}

}  // namespace headrace::bench
