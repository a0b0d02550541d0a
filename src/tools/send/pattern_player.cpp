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
constexpr std::uint64_t kFinished = std::numeric_limits<std::uint64_t>::max();

/// Threads that each feed some of the ports, and stay in step as an instrument's outputs do.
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
    for (const HeaderWriter::Piece& piece : writer.pieces()) {
      if (piece.port) fixed_ports_.push_back(index_of(*piece.port));
    }
    const bool spread = writer.layout().can_be_spread() || !fixed_ports_.empty();
    ports_ = spread ? options.ports.size() : 1;
    std::size_t threads = std::min<std::size_t>(pattern.threads, ports_);
    if (threads == 0) {
      threads = std::clamp<std::size_t>(usable_cores() / 2, 1, ports_);
      while (ports_ % threads != 0) --threads;
    }
    hands_ = std::vector<Hand>(threads);
    for (std::size_t port = 0; port < ports_; ++port)
      hands_[port % threads].wires.push_back(options.wire_to(port));
    lead_ = std::clamp<std::uint64_t>(32 * kMiB / writer.layout().frame_bytes(), 1, 1024) + ports_;
  }

  SendCounts play() {
    const Time start = now();
    std::deque<NamedThread> tasks;
    for (std::size_t thread = 0; thread < hands_.size(); ++thread) {
      tasks.emplace_back("hr-send", [this, thread, start] {
        const AtExit leave([&] { hands_[thread].frame = kFinished; });
        feed_ports(thread, start);
      });
    }
    SendCounts counts;
    for (std::size_t thread = 0; thread < hands_.size(); ++thread) {
      tasks[thread].join();
      counts += hands_[thread].counts;
    }
    counts.began = start;
    counts.ended = now();
    return counts;
  }

 private:
  struct alignas(128) Hand {
    std::atomic<std::uint64_t> frame{0};
    std::vector<FaultyWire> wires;
    alignas(128) SendCounts counts;
  };

  [[nodiscard]] std::size_t index_of(std::uint16_t port) const {
    const auto found = std::ranges::find(options_.ports, port, &Address::port);
    if (found == options_.ports.end()) {
      reject("layout.position takes part of a frame from port {}, which the source lacks", port);
    }
    return static_cast<std::size_t>(found - options_.ports.begin());
  }

  [[nodiscard]] std::size_t port_of(std::uint64_t frame, std::size_t piece) const {
    return fixed_ports_.empty() ? frame % ports_ : fixed_ports_[piece];
  }

  [[nodiscard]] Rate rate_of(std::size_t thread) const {
    const auto pieces = packets_.writer().pieces();
    double own = 0;
    for (std::size_t frame = 0; frame < ports_; ++frame) {
      for (std::size_t piece = 0; piece < pieces.size(); ++piece) {
        if (port_of(frame, piece) % hands_.size() == thread) own += pieces[piece].size;
      }
    }
    return {options_.rate.value_or(kDefaultRate).bits_per_second * own /
            static_cast<double>(ports_) / packets_.writer().layout().frame_bytes()};
  }

  /// Returns whether to go on. All threads stop after the same frame, so that none is left out.
  bool keep_in_step(Hand& hand, std::uint64_t frame) {
    hand.frame.store(frame, std::memory_order_relaxed);
    const auto far_behind = [&](const Hand& other) {
      const std::uint64_t at = other.frame.load(std::memory_order_relaxed);
      return at < frame && frame - at > lead_;
    };
    if (stop_ && !stopping_.exchange(true))
      last_frame_ = std::min(last_frame_.load(), frame + 2 * lead_);
    while (frame % 8 == 0 && std::ranges::any_of(hands_, far_behind)) {
      for (FaultyWire& wire : hand.wires) wire.flush();
      std::this_thread::sleep_for(20us);
    }
    return frame < last_frame_;
  }

  void await_turn(Hand& hand, std::uint64_t frame, Time start) const {
    for (FaultyWire& wire : hand.wires) wire.flush();
    const Time due = start + options_.rate.value_or(kDefaultRate)
                                 .time_for(frame * packets_.writer().layout().frame_bytes());
    while (now() < due && !stop_) std::this_thread::yield();
  }

  void feed_ports(std::size_t thread, Time start) {
    Hand& hand = hands_[thread];
    const auto pieces = packets_.writer().pieces();
    std::vector<std::byte> head(packets_.longest_head());
    Pacer pacer(rate_of(thread), start);
    for (std::uint64_t frame = 0; keep_in_step(hand, frame); ++frame) {
      const bool counts_it = port_of(frame, 0) % hands_.size() == thread;
      if (!counts_it && fixed_ports_.empty()) continue;
      if (options_.punctual) await_turn(hand, frame, start);
      bool hit = false;
      for (std::size_t piece = 0; piece < pieces.size(); ++piece) {
        const std::uint64_t number = frame * pieces.size() + piece;
        hit |= options_.faults.drops(number);
        const std::size_t port = port_of(frame, piece);
        if (port % hands_.size() != thread) continue;
        if (!options_.punctual) wait_until(pacer.due(pieces[piece].size, now()), hand.wires, stop_);
        const auto packet = packets_.make(head.data(), first_frame_ + frame, piece, epoch_);
        hand.wires[port / hands_.size()].send(
            {{head.data(), packet.head_bytes}, packet.body, packet.zeros}, number, hand.counts);
        hand.counts.bytes += pieces[piece].size;
      }
      hand.counts.frames += counts_it ? 1 : 0;
      hand.counts.frames_hit += counts_it && hit ? 1 : 0;
    }
    for (FaultyWire& wire : hand.wires) wire.finish();
  }

  const PatternPackets& packets_;
  const PlayOptions& options_;
  const std::atomic<bool>& stop_;
  std::atomic<bool> stopping_{false};
  std::atomic<std::uint64_t> last_frame_;
  std::uint64_t first_frame_;
  std::uint64_t epoch_;
  std::size_t ports_;
  std::uint64_t lead_;  // How many frames one thread may be ahead of another.
  std::vector<std::size_t> fixed_ports_;
  std::vector<Hand> hands_;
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
