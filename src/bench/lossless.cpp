#include "bench/lossless.hpp"

#include <algorithm>
#include <thread>
#include <utility>

#include "bench/meters.hpp"
#include "send/player.hpp"

namespace headrace::bench {
namespace {

// Longer than assembly's timeout.
constexpr Duration kSettled = 300ms;
constexpr double kStepDown = 0.95;
constexpr int kMostStepsDown = 12;

}  // namespace

Tester::Tester(const Config& config, Receiver& receiver, std::string interface)
    : config_(config), receiver_(receiver), interface_(std::move(interface)) {}

std::uint64_t Tester::frames_for(double gbit, Duration span) const {
  return std::max<std::uint64_t>(
      static_cast<std::uint64_t>(gbit * 1e9 / 8 * in_seconds(span)) / config_.layout->frame_bytes(),
      64);
}

Tester::Outcome Tester::trial(double gbit, std::uint64_t frames) {
  PlayOptions play{.rate = Rate{gbit * 1e9}};
  if (const auto* ethernet = std::get_if<EthernetSource>(&config_.source)) {
    const EthernetSender::Route& route = play.raw.emplace(interface_, ethernet->filter);
    for (const std::uint16_t port : route.filter.ports)
      play.ports.push_back(route.destination().with_port(port));
  } else {
    play.ports = receiver_.ports();
    play.offload = std::get<UdpSource>(config_.source).options.offload;
  }
  const std::uint64_t before = receiver_.progress();
  const std::uint64_t wanted = before + frames * receiver_.progress_per_frame();
  const std::atomic<bool> never{false};
  const CpuMeter cpu(receiver_.child());
  const Time start = now();
  const std::uint64_t first = std::exchange(next_frame_, next_frame_ + frames);
  const SendCounts sent = play_pattern(*config_.pattern, {frames, 0, first, epoch_}, play, never);
  Outcome outcome{false, 0, gbit_per_second(sent.bytes, now() - start), cpu.cores()};

  std::uint64_t reached = receiver_.progress();
  Time moved = now();
  for (; reached < wanted && now() - moved < kSettled; std::this_thread::sleep_for(200us)) {
    if (const std::uint64_t latest = receiver_.progress(); std::exchange(reached, latest) != latest)
      moved = now();
  }
  outcome.lossless = reached == wanted;
  outcome.received_gbit = gbit_per_second(
      (reached - before) / receiver_.progress_per_frame() * config_.layout->frame_bytes(),
      moved - start);
  return outcome;
}

Measurement Tester::search(const Options& options, std::uint64_t proof_frames) {
  const Duration span = options.span();
  const auto at = [&](double gbit) { return trial(gbit, frames_for(gbit, span)); };
  const Outcome flat_out = trial(0, frames_for(trial(0, 1024).sent_gbit, span));
  double good = flat_out.lossless ? flat_out.received_gbit : 0;
  double bad = flat_out.sent_gbit;
  // What got through is a good first guess, unless the losses spoilt most frames.
  double next = std::clamp(flat_out.received_gbit, bad / 2, kStepDown * bad);
  for (int step = 0; !flat_out.lossless && step < (options.quick ? 2 : 5) && good < 0.97 * bad;
       ++step) {
    const Outcome outcome = at(next);
    if (outcome.lossless) good = std::max(good, outcome.received_gbit);
    if (!outcome.lossless || outcome.received_gbit < kStepDown * next) bad = next;
    next = (good + bad) / 2;
  }

  Measurement result;
  double rate = good > 0 ? good : next;
  for (int misses = 0; std::ssize(result.runs) < options.repeats();) {
    const bool proving = proof_frames > 0 && std::ssize(result.runs) == options.repeats() - 1;
    const Outcome outcome = proving ? trial(rate, proof_frames) : at(rate);
    if (outcome.lossless) {
      result.runs.push_back(outcome.received_gbit);
      result.cores = outcome.cores;
    } else if (++misses > kMostStepsDown) {
      return {.note = fmt::format("it still lost packets at {:.1f} Gbit/s", rate)};
    } else {
      result.runs.clear();
      rate *= misses > kMostStepsDown / 2 ? kStepDown * kStepDown * kStepDown : kStepDown;
    }
  }
  if (flat_out.lossless && result.median() > kStepDown * flat_out.sent_gbit)
    result.note = "the sender is the limit";
  return result;
}

}  // namespace headrace::bench
