#include "tools/bench/lossless.hpp"

#include <algorithm>
#include <thread>
#include <utility>

#include "core/at_exit.hpp"
#include "core/thread.hpp"
#include "tools/bench/meters.hpp"
#include "tools/send/player.hpp"

namespace headrace::bench {
namespace {

// A trial ends after this long without progress. It must exceed the assembler's timeout.
constexpr Duration kSettleTime = 300ms;
constexpr std::size_t kSendersToOnePort = 4;
constexpr double kStepDown = 0.95;
constexpr int kMaxStepsDown = 12;

}  // namespace

LoadGenerator::LoadGenerator(const Config& config, Receiver& receiver, std::string interface)
    : config_(config), receiver_(receiver), interface_(std::move(interface)) {}

std::uint64_t LoadGenerator::frames_for(double gbit, Duration span) const {
  return std::max<std::uint64_t>(
      static_cast<std::uint64_t>(gbit * 1e9 / 8 * in_seconds(span)) / config_.layout->frame_bytes(),
      64);
}

LoadGenerator::Outcome LoadGenerator::trial(double gbit, std::uint64_t frames,
                                            bool pace_each_frame) {
  PlayOptions play{.rate = Rate{gbit * 1e9}, .pace_each_frame = pace_each_frame};
  if (const SendTarget target = target_of(config_); target.raw) {
    const EthernetSender::Route& route = play.raw.emplace(interface_, target.raw->filter);
    for (const std::uint16_t port : route.filter.ports)
      play.ports.push_back(route.destination().with_port(port));
  } else {
    play.ports = receiver_.ports();
    // One sending thread cannot saturate a receiver, so several send to the same port.
    if (play.ports.size() == 1 && usable_cores() >= 8)
      play.ports.resize(kSendersToOnePort, play.ports.front());
    play.offload = target.udp.offload;
  }
  const std::uint64_t before = receiver_.progress();
  const std::uint64_t wanted = before + frames * receiver_.progress_per_frame();
  const std::uint64_t first = std::exchange(next_frame_, next_frame_ + frames);
  SendCounts sent;
  std::atomic<bool> stop{false};
  NamedThread sender("hr-test", [&] {
    sent =
        play_pattern(*config_.pattern,
                     {frames, static_cast<unsigned>(play.ports.size()), first, epoch_}, play, stop);
  });
  const AtExit stop_sender([&] { stop = true; });

  Outcome outcome{};
  std::optional<CpuMeter> cpu;
  std::uint64_t reached = before;
  Time last_progress = now();
  while (reached < wanted && (!sender.done() || now() - last_progress < kSettleTime)) {
    std::this_thread::sleep_for(1ms);
    const std::uint64_t latest = receiver_.progress();
    if (std::exchange(reached, latest) == latest) continue;
    last_progress = now();
    if (cpu) outcome.cores = cpu->cores();
    if (!cpu) cpu.emplace(receiver_.child());
  }
  sender.join();
  outcome.lossless = reached == wanted;
  outcome.sent_gbit = gbit_per_second(sent.bytes, sent.ended - sent.began);
  outcome.received_gbit = gbit_per_second(
      (reached - before) / receiver_.progress_per_frame() * config_.layout->frame_bytes(),
      last_progress - sent.began);
  return outcome;
}

Measurement LoadGenerator::search(const Options& options, std::uint64_t confirmation_frames) {
  const Duration span = options.span();
  const auto at = [&](double gbit) { return trial(gbit, frames_for(gbit, span)); };
  const Outcome unpaced = trial(0, frames_for(trial(0, 1024).sent_gbit, span));
  double good = unpaced.lossless ? unpaced.received_gbit : 0;
  // A paced sender can be faster than an unpaced one, whose packets wait in queues until they have
  // left the cache. The search therefore starts above the unpaced rate.
  double bad = 1.6 * unpaced.sent_gbit;
  bool ever_lost = !unpaced.lossless;
  for (int step = 0; step < (options.quick ? 3 : 5) && good < 0.97 * bad; ++step) {
    const double next = (good + bad) / 2;
    const Outcome outcome = at(next);
    ever_lost |= !outcome.lossless;
    if (outcome.lossless) good = std::max(good, outcome.received_gbit);
    if (!outcome.lossless || outcome.received_gbit < 0.97 * next) bad = next;
  }

  Measurement result;
  double rate = good > 0 ? good : bad / 2;
  for (int misses = 0; std::ssize(result.runs) < options.repeats();) {
    const bool confirming =
        confirmation_frames > 0 && std::ssize(result.runs) == options.repeats() - 1;
    const Outcome outcome = confirming ? trial(rate, confirmation_frames) : at(rate);
    if (outcome.lossless) {
      result.runs.push_back(outcome.received_gbit);
      result.cores = outcome.cores;
    } else if (++misses > kMaxStepsDown) {
      return {.note = fmt::format("it still lost packets at {:.1f} Gbit/s", rate)};
    } else {
      result.runs.clear();
      ever_lost = true;
      rate *= misses > kMaxStepsDown / 2 ? kStepDown * kStepDown * kStepDown : kStepDown;
    }
  }
  if (!ever_lost) result.note = "the sender is the limit";
  return result;
}

}  // namespace headrace::bench
