// The rows that time a frame, from the sending of its last packet until another process has it.
#include "tools/bench/latency_bench.hpp"

#include <nlohmann/json.hpp>
#include <sstream>
#include <thread>

#include "core/at_exit.hpp"
#include "core/fail.hpp"
#include "core/log.hpp"
#include "core/thread.hpp"
#include "headrace/subscriber.hpp"
#include "relay/relay.hpp"
#include "source/udp/udp_socket.hpp"
#include "tools/bench/meters.hpp"
#include "tools/make_verifier.hpp"
#include "tools/send/udp_sender.hpp"

namespace headrace::bench {
namespace {

constexpr std::string_view kBareSocket = "socket";
constexpr std::string_view kChecksOnCpu = "cpu";
constexpr std::string_view kChecksOnGpu = "gpu";
constexpr std::string_view kReady = "ready at ";
// A counter's lowest id would show that no frame can come before it, which is the easier case.
constexpr std::uint64_t kFirstFrame = 1000;

/// A reading of the steady clock, which all processes share.
using Stamp = Duration;
Stamp stamp() { return std::chrono::steady_clock::now().time_since_epoch(); }

struct Schedule {
  Duration period;
  std::size_t frames;
  /// So many frames at the start are not timed.
  std::size_t warm_up;
  /// Whether each frame is a run of its own.
  bool restarts;
};

void announce_ready(const std::string& address) {
  log::write(log::Level::error, fmt::format("{}{}\n", kReady, address));
}

/// Polls a socket, and keeps each datagram, until an empty one comes.
std::vector<Stamp> receive_datagrams(const std::string& address) {
  const UdpSocket socket(Address::parse(address), {.offload = false});
  std::vector<std::byte> buffer(kMaxDatagramBytes);
  std::vector<Stamp> arrivals;
  announce_ready(socket.address().text());
  for (const Time deadline = now() + 60s; now() < deadline;) {
    const ssize_t size = recv(socket.fd(), buffer.data(), buffer.size(), MSG_DONTWAIT);
    if (size == 0) break;
    if (size > 0) arrivals.push_back(stamp());
  }
  return arrivals;
}

/// Notes when each frame comes, and only then checks its bytes.
std::vector<Stamp> receive_frames(const std::string& address, MemoryKind memory, bool on_gpu) {
  Subscriber subscriber(address, {.memory = memory, .connect_timeout = 60s});
  while (!subscriber.stream() && !subscriber.ended()) subscriber.next(5ms);
  Verifier verifier =
      make_verifier(subscriber.stream().value_or(StreamInfo()), on_gpu ? memory : MemoryKind::host);
  std::vector<std::byte> copy;
  std::vector<Stamp> arrivals;
  announce_ready(address);
  while (std::optional<Batch> batch = subscriber.next()) {
    arrivals.insert(arrivals.end(), batch->size(), stamp());
    const std::byte* data = batch->data();
    if (memory == MemoryKind::device && !on_gpu) {
      copy.resize(batch->size_bytes());
      gpu::copy(copy.data(), data, copy.size());
      data = copy.data();
    }
    verifier.check(data, batch->frames());
    if (on_gpu) batch->release_after(verifier.stream());
  }
  if (verifier.invalid().frames > 0)
    fail("frames arrived with wrong bytes, which is a bug in Headrace or a fault in this machine");
  return arrivals;
}

/// Runs `time_arrivals` in a child process.
class TimingProcess {
 public:
  /// Returns when the process is ready to receive.
  TimingProcess(std::string_view receiver, const std::string& address, MemoryKind memory)
      : child_(own_program(), {"bench", "--time-arrivals", std::string(receiver), "--consume",
                               address, "--memory", std::string(name_of(memory))}) {
    for (const Time deadline = now() + 60s; address_.empty(); std::this_thread::sleep_for(5ms)) {
      child_.read([this](const std::string& line) { note(line); });
      if (child_.status() || now() > deadline) fail("the consumer did not start: {}", last_line_);
    }
  }

  [[nodiscard]] const Child& child() const { return child_; }
  [[nodiscard]] Address address() const { return Address::parse(address_); }

  std::vector<Stamp> finish() {
    if (!child_.wait(60s, [this](const std::string& line) { note(line); }) || child_.status() != 0)
      fail("the consumer failed: {}", last_line_);
    std::vector<Stamp> arrivals;
    std::istringstream lines(child_.output());
    for (Stamp::rep count = 0; lines >> count;) arrivals.emplace_back(count);
    return arrivals;
  }

 private:
  void note(const std::string& line) {
    if (line.starts_with(kReady)) address_ = line.substr(kReady.size());
    last_line_ = line;
  }

  Child child_;
  std::string address_;
  std::string last_line_;
};

/// Sends each packet with a system call of its own. Returns the time just before each frame's last.
std::vector<Stamp> send_frames(const PatternPackets& packets, const Schedule& schedule,
                               Sender& sender) {
  std::vector<std::byte> head(packets.longest_head());
  std::vector<Stamp> sent(schedule.frames);
  const std::uint64_t epoch = fresh_epoch();
  for (std::size_t frame = 0; frame < schedule.frames; ++frame) {
    const Time next = now() + schedule.period;
    for (std::size_t piece = 0; piece < packets.writer().pieces().size(); ++piece) {
      const auto packet = schedule.restarts
                              ? packets.make(head.data(), kFirstFrame, piece, epoch + frame)
                              : packets.make(head.data(), kFirstFrame + frame, piece, epoch);
      sender.send({{head.data(), packet.head_bytes}, packet.body, packet.zeros});
      sent[frame] = stamp();
      sender.flush();
    }
    // Waking from a sleep is late by an uncertain time, which would stretch the period.
    std::this_thread::sleep_for(next - now() - 150us);
    while (now() < next) std::this_thread::yield();
  }
  return sent;
}

/// `each` is how many arrivals make one frame.
Measurement compare(const std::vector<Stamp>& sent, const std::vector<Stamp>& arrivals,
                    std::size_t each, const Schedule& schedule) {
  if (arrivals.size() != sent.size() * each)
    return {.note = fmt::format("only {} of {} arrived", arrivals.size(), sent.size() * each)};
  Histogram delays;
  for (std::size_t frame = schedule.warm_up; frame < sent.size(); ++frame)
    delays.add(arrivals[(frame + 1) * each - 1] - sent[frame]);
  return {.latency = delays.latency()};
}

Measurement through_bare_socket(const PatternPackets& packets, const Schedule& schedule) {
  TimingProcess receiver(kBareSocket, "127.0.0.1:0", MemoryKind::host);
  const Address address = receiver.address();
  UdpSender sender(address, {}, false);
  const std::vector<Stamp> sent = send_frames(packets, schedule, sender);
  sendto(make_udp_socket(AF_INET).get(), "", 0, 0, address.data(), address.size());
  Measurement result = compare(sent, receiver.finish(), packets.writer().pieces().size(), schedule);
  result.name = "a bare socket that polls";
  return result;
}

Measurement through_relay(const Config& config, const Schedule& schedule, bool checks_on_gpu) {
  Relay relay(config, std::nullopt);
  std::atomic<bool> stop{false};
  NamedThread thread("hr-relay", [&] { relay.run(stop, {}, [](const Report&) {}); });
  const AtExit stopping([&] { stop = true; });
  TimingProcess consumer(checks_on_gpu ? kChecksOnGpu : kChecksOnCpu, relay.address().text(),
                         relay.plan().pool_memory);
  while (!relay.ready() && !thread.done()) std::this_thread::sleep_for(5ms);
  if (thread.done()) thread.join();
  UdpSender sender(Address::parse(relay.report().ports.at(0).name), {}, false);
  const CpuMeter cpu(&consumer.child());
  const std::vector<Stamp> sent = send_frames(*config.pattern, schedule, sender);
  const double cores = cpu.cores();
  stop = true;
  thread.join();
  Measurement result = compare(sent, consumer.finish(), 1, schedule);
  result.cores = cores;
  // The consumer polls with two threads, and the sender needs a core too.
  if (config.low_latency && usable_cores() < relay.plan().polling_threads + 3 &&
      result.note.empty())
    result.note = "the threads that poll share cores";
  return result;
}

struct Row {
  bool triggered;
  bool gpu;
  bool low;
  bool checks_on_gpu = false;

  [[nodiscard]] std::string name() const {
    return fmt::format("latency, {}, {}, {}{}", triggered ? "triggered" : "1 kHz",
                       gpu ? "GPU" : "CPU", low ? "low" : "normal",
                       checks_on_gpu ? ", consumer's kernel" : "");
  }
};

Config config_of(const Row& row, const Options& options) {
  const nlohmann::json pipeline{
      {"source", {{"type", "udp"}, {"listen", "127.0.0.1:0"}}},
      {"frame", {{"shape", {256, 256}}, {"dtype", "uint16"}}},
      {"layout", {{"preset", "dqri"}}},
      {"compute", {{"device", row.gpu ? "cuda:0" : "cpu"}}},
      {"stages", {{{"type", "scale_offset"}, {"scale", 1.25}, {"offset", -32}}}},
      {"output", {{"listen", "127.0.0.1:0"}, {"wait_for", 1}}},
      {"latency", row.low ? "low" : "normal"}};
  return Config::of(Setting::parse(pipeline.dump(), "the benchmark", options.changes), {});
}

Schedule schedule_of(const Row& row, const Config& config, const Options& options) {
  if (row.triggered) return {config.timeout * 5 / 4, options.quick ? 2U : 7U, 0, true};
  return {1ms, options.quick ? 500U : 3100U, 100, false};
}

std::vector<Row> rows_for(const Options& options) {
  std::vector<Row> rows;
  for (const bool low : {false, true}) {
    rows.push_back({false, false, low});
    if (!options.gpu) continue;
    rows.push_back({false, true, low});
    rows.push_back({false, true, low, true});
  }
  for (const bool low : {false, true}) rows.push_back({true, options.gpu.has_value(), low});
  return rows;
}

}  // namespace

void measure_latencies(const Options& options) {
  std::array<std::optional<Measurement>, 2> baselines;  // For streams, and for triggered frames.
  for (const Row& row : rows_for(options)) {
    const bool essential = row.low && !row.triggered && row.gpu == options.gpu.has_value();
    if (!options.wants(row.name(), essential && !row.checks_on_gpu)) continue;
    const Config config = config_of(row, options);
    if (!config.pattern) reject("--set: {}", config.why_no_pattern);
    const Schedule schedule = schedule_of(row, config, options);
    std::optional<Measurement>& baseline = baselines.at(row.triggered ? 1 : 0);
    if (!baseline) baseline = through_bare_socket(*config.pattern, schedule);
    Result result{through_relay(config, schedule, row.checks_on_gpu), *baseline,
                  config.layout->frame_bytes()};
    result.measured.name = row.name();
    options.report(result);
  }
}

std::string time_arrivals(std::string_view receiver, const std::string& address,
                          MemoryKind memory) {
  const std::vector<Stamp> arrivals =
      receiver == kBareSocket ? receive_datagrams(address)
                              : receive_frames(address, memory, receiver == kChecksOnGpu);
  std::string text;
  for (const Stamp arrival : arrivals) text += fmt::format("{}\n", arrival.count());
  return text;
}

}  // namespace headrace::bench
