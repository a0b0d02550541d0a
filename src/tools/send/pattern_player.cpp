#include <algorithm>
#include <deque>
#include <thread>

#include "core/at_exit.hpp"
#include "core/doorbell.hpp"
#include "core/fail.hpp"
#include "core/thread.hpp"
#include "tools/send/pacer.hpp"
#include "tools/send/player.hpp"

namespace headrace {
namespace {

constexpr Rate kDefaultRate{1e9};
constexpr Duration kDescriptionPeriod = 1s;
constexpr std::uint64_t kFinished = std::numeric_limits<std::uint64_t>::max();

/// Sends the test pattern from several threads, each of which owns some of the ports. A thread that
/// gets more than `max_lead_` frames ahead waits for the others, because an instrument's outputs
/// stay in step and the relay keeps only a limited number of frames open.
class PatternPlayer {
 public:
  PatternPlayer(const PatternPackets& packets, const PatternOptions& pattern,
                const PlayOptions& options, const std::atomic<bool>& stop)
      : packets_(packets),
        options_(options),
        stop_(stop),
        last_frame_(pattern.frames),
        first_frame_(pattern.first_frame),
        epoch_(pattern.epoch) {
    const HeaderWriter& writer = packets.writer();
    const FieldSet placing = writer.layout().spec().position.fields();
    if (placing[LayoutSpec::kSender]) {
      reject(
          "layout.position takes the parts of a frame from several senders, but `send` has only "
          "one address; test with `source: {{type: generator}}`, or run a capture");
    }
    if (placing[LayoutSpec::kPort] || placing[LayoutSpec::kGroup]) {
      for (std::size_t piece = 0; piece < writer.pieces().size(); ++piece)
        fixed_ports_.push_back(destination_of(piece));
    }
    const bool spread = writer.layout().can_be_spread() || !fixed_ports_.empty();
    // Threads that share a port take whole frames in turn, each through a socket of its own.
    const bool shares_ports =
        pattern.window && spread && fixed_ports_.empty() && pattern.threads > options.ports.size();
    ports_ = spread ? options.ports.size() : 1;
    if (shares_ports) ports_ *= pattern.threads / ports_;
    std::size_t threads = std::min<std::size_t>(pattern.threads, ports_);
    if (threads == 0) {
      threads = std::clamp<std::size_t>(usable_cores() / 2, 1, ports_);
      while (ports_ % threads != 0) --threads;
    }
    workers_ = std::vector<Worker>(threads);
    for (std::size_t port = 0; port < ports_; ++port)
      workers_[port % threads].wires.push_back(options.wire_to(port % options.ports.size()));
    max_lead_ =
        std::clamp<std::uint64_t>(32 * kMiB / writer.layout().frame_bytes(), 1, 1024) + ports_;
    max_lead_ = std::min(max_lead_, pattern.max_lead.value_or(max_lead_));
    // The relay waits for a port that lags, but not for one sender on a port.
    if (shares_ports)
      max_lead_ = std::min(max_lead_, std::max<std::uint64_t>(*pattern.window, 2) - 1);
  }

  SendCounts play() {
    const Time start = now();
    std::deque<NamedThread> threads;
    for (std::size_t thread = 0; thread < workers_.size(); ++thread) {
      threads.emplace_back("hr-send", [this, thread, start] {
        const AtExit mark_finished([&] { workers_[thread].frame = kFinished; });
        send_frames(thread, start);
      });
    }
    SendCounts counts;
    for (std::size_t thread = 0; thread < workers_.size(); ++thread) {
      threads[thread].join();
      counts += workers_[thread].counts;
    }
    counts.began = start;
    counts.ended = now();
    return counts;
  }

 private:
  struct alignas(128) Worker {
    std::atomic<std::uint64_t> frame{0};  // The worker has sent its part of all earlier frames.
    std::uint64_t may_send_until = 0;
    std::vector<FaultyWire> wires;
    Time describes_at;  // When the stream's description is due, or the latest time if it has none.
    alignas(128) SendCounts counts;
  };

  [[nodiscard]] std::size_t destination_of(std::size_t piece) const {
    const HeaderWriter& writer = packets_.writer();
    // A piece mostly goes where the one before it did, or to the next address.
    const std::size_t start = fixed_ports_.empty() ? 0 : fixed_ports_.back();
    for (std::size_t tried = 0; tried < options_.ports.size(); ++tried) {
      const std::size_t index = (start + tried) % options_.ports.size();
      const Address& address = options_.ports[index];
      if (writer.may_go_to(piece, address.port(), group_id(address.host_bytes()))) return index;
    }
    if (writer.layout().spec().position.fields()[LayoutSpec::kGroup]) {
      reject(
          "layout.position takes byte {} of a frame from a group that the source does not "
          "list; add that group, or make frame.shape smaller",
          writer.pieces()[piece].position);
    }
    reject(
        "layout.position takes part of a frame from port {}, but the source does not listen on "
        "that port",
        writer.flow_of(piece).port);
  }

  [[nodiscard]] std::size_t port_of(std::uint64_t frame, std::size_t piece) const {
    return fixed_ports_.empty() ? frame % ports_ : fixed_ports_[piece];
  }

  [[nodiscard]] Rate rate_of(std::size_t thread) const {
    const auto pieces = packets_.writer().pieces();
    double own_bytes = 0;
    for (std::size_t frame = 0; frame < ports_; ++frame) {
      for (std::size_t piece = 0; piece < pieces.size(); ++piece) {
        if (port_of(frame, piece) % workers_.size() == thread) own_bytes += pieces[piece].size;
      }
    }
    return {options_.rate.value_or(kDefaultRate).bits_per_second * own_bytes /
            static_cast<double>(ports_) / packets_.writer().layout().frame_bytes()};
  }

  /// Returns whether to send this frame. On `stop`, all threads end at the same frame, so that the
  /// stream has no gap or partial frame at its end.
  bool wait_for_slower_workers(Worker& worker, std::uint64_t frame) {
    if (stop_ && !stopping_.exchange(true))
      last_frame_ = std::min(last_frame_.load(), frame + 2 * max_lead_);
    if (frame >= worker.may_send_until) {
      for (FaultyWire& wire : worker.wires) wire.flush();
      worker.frame.store(frame, std::memory_order_relaxed);
      worker.may_send_until = frame + divide_up<std::uint64_t>(max_lead_, 4);
      const auto far_behind = [&](const Worker& other) {
        const std::uint64_t at = other.frame.load(std::memory_order_relaxed);
        return at < frame && worker.may_send_until - at > max_lead_;
      };
      while (std::ranges::any_of(workers_, far_behind)) std::this_thread::sleep_for(20us);
    }
    return frame < last_frame_;
  }

  void spin_until_due(Worker& worker, std::uint64_t frame, Time start) const {
    for (FaultyWire& wire : worker.wires) wire.flush();
    const Time due = start + options_.rate.value_or(kDefaultRate)
                                 .time_for(frame * packets_.writer().layout().frame_bytes());
    while (now() < due && !stop_) std::this_thread::yield();
  }

  void describe_if_due(Worker& worker) {
    const Format* format = packets_.writer().format();
    if (format == nullptr || worker.describes_at == Time::max() || now() < worker.describes_at)
      return;
    worker.describes_at = Time::max();
    for (FaultyWire& wire : worker.wires) {
      for (const auto& datagram : format->describe(packets_.writer().payload_bytes(), rounds_++)) {
        wire.send_intact(datagram, worker.counts);
        worker.describes_at = now() + kDescriptionPeriod;
      }
    }
  }

  void send_frames(std::size_t thread, Time start) {
    Worker& worker = workers_[thread];
    const auto pieces = packets_.writer().pieces();
    std::vector<std::byte> head(packets_.longest_head());
    Pacer pacer(rate_of(thread), start);
    for (std::uint64_t frame = 0; wait_for_slower_workers(worker, frame); ++frame) {
      const bool counts_frame = port_of(frame, 0) % workers_.size() == thread;
      if (!counts_frame && fixed_ports_.empty()) continue;
      if (options_.pace_each_frame) spin_until_due(worker, frame, start);
      describe_if_due(worker);
      bool hit = false;
      for (std::size_t piece = 0; piece < pieces.size(); ++piece) {
        const std::uint64_t number = frame * pieces.size() + piece;
        hit |= options_.faults.drops(number);
        const std::size_t port = port_of(frame, piece);
        if (port % workers_.size() != thread) continue;
        if (!options_.pace_each_frame)
          wait_until(pacer.due(pieces[piece].size, now()), worker.wires, stop_);
        const auto packet = packets_.make(head.data(), first_frame_ + frame, piece, epoch_);
        worker.wires[port / workers_.size()].send(
            {{head.data(), packet.head_bytes}, packet.body, packet.zeros}, number, worker.counts);
        worker.counts.bytes += pieces[piece].size;
      }
      worker.counts.frames += counts_frame ? 1 : 0;
      worker.counts.frames_hit += counts_frame && hit ? 1 : 0;
    }
    for (FaultyWire& wire : worker.wires) wire.finish();
  }

  const PatternPackets& packets_;
  const PlayOptions& options_;
  const std::atomic<bool>& stop_;
  std::atomic<bool> stopping_{false};
  std::atomic<std::uint64_t> last_frame_;
  std::atomic<std::uint64_t> rounds_{0};  // How often the stream has been described.
  std::uint64_t first_frame_;
  std::uint64_t epoch_;
  std::size_t ports_;
  std::uint64_t max_lead_;  // How many frames one thread may be ahead of another.
  std::vector<std::size_t> fixed_ports_;
  std::vector<Worker> workers_;
};

}  // namespace

SendCounts play_pattern(const PatternPackets& packets, const PatternOptions& pattern,
                        const PlayOptions& options, const std::atomic<bool>& stop) {
  return PatternPlayer(packets, pattern, options, stop).play();
}

void wait_until(Time due, std::span<FaultyWire> wires, const std::atomic<bool>& stop) {
  if (due - now() < Pacer::kQuantum) return;
  for (FaultyWire& wire : wires) wire.flush();
  while (now() < due && !stop) std::this_thread::sleep_for(std::min<Duration>(due - now(), 50ms));
}

}  // namespace headrace
