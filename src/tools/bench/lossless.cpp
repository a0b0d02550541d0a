#include "tools/bench/lossless.hpp"

#include <algorithm>
#include <thread>
#include <utility>

#include "core/at_exit.hpp"
#include "core/log.hpp"
#include "core/thread.hpp"
#include "relay/plan.hpp"
#include "tools/bench/meters.hpp"

namespace headrace::bench {
namespace {

// A trial ends after this long without progress. It must exceed the assembler's timeout.
constexpr Duration kSettleTime = 300ms;
constexpr Duration kHoldTime = 30s;
// A short trial can just pass at a rate that no long one holds, and a failed hold wastes much time.
constexpr double kMargin = 0.97;
constexpr double kStepDown = 0.95;
constexpr int kMaxSteps = 8;
constexpr int kMaxStepsDown = 12;

}  // namespace

LoadGenerator::LoadGenerator(const Config& config, Receiver& receiver, Load load)
    : config_(config), receiver_(receiver), load_(std::move(load)) {}

std::uint64_t LoadGenerator::frames_for(double gbit, Duration span) const {
  const auto bytes = static_cast<std::uint64_t>(gbit * 1e9 / 8 * in_seconds(span));
  return std::max<std::uint64_t>(divide_up<std::uint64_t>(bytes, config_.layout->frame_bytes()),
                                 64);
}

PlayOptions LoadGenerator::play_options(double gbit) const {
  PlayOptions play{.rate = Rate{gbit * 1e9}};
  const SendTarget target = target_of(config_);
  if (target.raw) {
    const EthernetSender::Route& route = play.raw.emplace(load_.interface, target.raw->filter);
    for (const std::uint16_t port : route.filter.ports)
      play.ports.push_back(route.destination().with_port(port));
    return play;
  }
  play.ports = receiver_.ports();
  play.offload = target.udp.offload;
  return play;
}

LoadGenerator::Outcome LoadGenerator::trial(double gbit, std::uint64_t frames,
                                            bool pace_each_frame) {
  PlayOptions play = play_options(gbit);
  play.pace_each_frame = pace_each_frame;
  const std::uint64_t before = receiver_.progress();
  const std::uint64_t losses = receiver_.losses();
  const std::uint64_t wanted = frames * receiver_.progress_per_frame();
  SendCounts sent;
  std::atomic<bool> stop{false};
  const Time start = now();
  NamedThread sender("hr-test", [&] {
    const PatternOptions pattern{frames, static_cast<unsigned>(play.ports.size()) * load_.senders,
                                 next_frame_, epoch_, window_of(config_)};
    sent = play_pattern(*config_.pattern, pattern, play, stop);
  });
  const AtExit stop_sender([&] { stop = true; });

  struct Point {
    Time time;
    std::uint64_t progress;
  };
  const auto rate_between = [&](const Point& from, const Point& to) {
    return gbit_per_second((to.progress - from.progress) / receiver_.progress_per_frame() *
                               config_.layout->frame_bytes(),
                           to.time - from.time);
  };
  Outcome outcome{};
  std::optional<CpuMeter> cpu;
  std::vector<Point> part_ends;
  Point reached{start, 0};
  Point timed = reached;
  // This thread does little, so a long pause here is the machine's and not the receiver's.
  Duration longest_pause{};
  while (reached.progress < wanted && (!sender.done() || now() - reached.time < kSettleTime)) {
    const Time asleep = now();
    std::this_thread::sleep_for(1ms);
    longest_pause = std::max(longest_pause, now() - asleep);
    const std::uint64_t latest = std::max(receiver_.progress(), before) - before;
    if (receiver_.losses() != losses) stop = true;
    if (latest == reached.progress) continue;
    // The last frames may wait for the assembler's timeout, which says nothing of the rate.
    const bool waited = sender.done() && now() - timed.time > kSettleTime / 2;
    reached = {now(), latest};
    if (waited) continue;
    timed = reached;
    if (latest >= wanted * (part_ends.size() + 1) / parts_) part_ends.push_back(timed);
    if (cpu) outcome.cores = cpu->cores();
    if (!cpu) cpu.emplace(receiver_.child());
  }
  sender.join();
  next_frame_ += sent.frames;

  Point begin{sent.began, 0};
  outcome.lossless = reached.progress == wanted;
  outcome.elapsed = timed.time - begin.time;
  outcome.sent_gbit = gbit_per_second(sent.bytes, sent.ended - sent.began);
  outcome.received_gbit = timed.progress > 0 ? rate_between(begin, timed) : 0;
  for (const Point& end : part_ends)
    outcome.parts.push_back(rate_between(std::exchange(begin, end), end));
  // The end of a part is missed if the trial was brief, or its last frames waited.
  outcome.parts.resize(parts_, outcome.received_gbit);
  ever_lost_ |= !outcome.lossless;
  log::debug(
      "offered {:.1f} Gbit/s, sent {:.1f} and received {:.1f} for {:.2f} s, {}; the machine's "
      "longest pause was {:.0f} ms",
      gbit, outcome.sent_gbit, outcome.received_gbit, in_seconds(outcome.elapsed),
      outcome.lossless ? "without loss" : "with loss" + receiver_.describe_losses(),
      1e3 * in_seconds(longest_pause));
  return outcome;
}

double LoadGenerator::bisect(const Options& options) {
  const Duration span = options.span();
  const Outcome unpaced = trial(0, frames_for(trial(0, 1024).sent_gbit, span));
  double good = unpaced.lossless ? unpaced.received_gbit : 0;
  // What gets through an overloaded receiver is a guess at what it can take.
  double guess = std::max(unpaced.received_gbit, unpaced.sent_gbit / 8);
  // A paced sender can be faster than an unpaced one, whose packets wait in queues until they have
  // left the cache. The search therefore reaches above the unpaced rate.
  double bad = 1.6 * unpaced.sent_gbit;
  for (int step = 0; step < kMaxSteps && good < (options.quick ? 0.9 : 0.96) * bad; ++step) {
    const double next = good > 0 ? std::min((good + bad) / 2, 1.3 * good) : guess;
    guess *= 0.7;
    const Outcome outcome = trial(next, frames_for(next, span));
    if (outcome.lossless) good = std::max(good, outcome.received_gbit);
    if (!outcome.lossless || outcome.received_gbit < 0.97 * next) bad = next;
  }
  return good > 0 ? good : bad / 2;
}

Measurement LoadGenerator::search(const Options& options) {
  parts_ = options.repeats();
  const bool full = !options.quick && !options.hold;
  const Duration hold =
      options.hold.value_or(full ? kHoldTime : options.repeats() * options.span());
  double rate = bisect(options);
  if (ever_lost_) rate *= kMargin;
  for (int misses = 1;; ++misses) {
    const std::uint64_t frames = std::max(frames_for(rate, hold), full ? load_.min_held_frames : 0);
    if (const Outcome held = trial(rate, frames); held.lossless) {
      return {.runs = held.parts,
              .cores = held.cores,
              .note = ever_lost_ ? "" : "the sender is the limit",
              .held_frames = frames,
              .held_for = held.elapsed};
    }
    if (misses > kMaxStepsDown)
      return {.note = fmt::format("it still lost packets at {:.1f} Gbit/s", rate)};
    rate *= misses > kMaxStepsDown / 2 ? kStepDown * kStepDown * kStepDown : kStepDown;
  }
}

}  // namespace headrace::bench
