#include "presets/vita49/vita_counter.hpp"

#include <algorithm>
#include <cmath>
#include <utility>

namespace headrace::vita {
namespace {

constexpr std::int64_t kCounts = Counter::kCounts;
constexpr double kTolerance = 0.05;  // This is a fraction of the time between packets.
constexpr int kJitterThreshold = 4;
constexpr double kMaxPackets = 1e15;

std::int64_t counts_between(const Header& from, const Header& to) {
  return (to.count - from.count) % kCounts;
}

std::int64_t nearest_with_count(double packets, std::int64_t counted) {
  return counted + kCounts * std::llround((std::clamp(packets, -kMaxPackets, kMaxPackets) -
                                           static_cast<double>(counted)) /
                                          kCounts);
}

double difference(std::uint64_t from, std::uint64_t to) {
  return static_cast<double>(static_cast<std::int64_t>(to - from));
}

}  // namespace

bool Counter::runs_on(const Header& from, const Header& to) const {
  const double fraction = difference(from.fraction, to.fraction);
  const double seconds = difference(from.seconds.value_or(0), to.seconds.value_or(0));
  if (fraction * seconds <= 0 || samples_per_second_ != 0) return false;
  if (never_resets_) return true;
  if (to.fraction_kind == Fraction::picoseconds) {
    // No radio sends a packet every 100 ns, so a smaller step counts something other than time.
    if (std::max(from.fraction, to.fraction) >= 1'000'000'000'000) return true;
    if (ticks_per_packet_ >= 1e5) return false;
  }
  if (ticks_per_packet_ == 0) return false;
  // A fraction that resets can also rise across a second, but only after a second's loss. The count
  // then hardly ever agrees with it.
  const double packets = fraction / ticks_per_packet_;
  const auto nearest = static_cast<double>(nearest_with_count(packets, counts_between(from, to)));
  return std::abs(packets - nearest) <= kTolerance;
}

std::optional<double> Counter::ticks_between(const Header& from, const Header& to) const {
  if (to.fraction_kind == Fraction::none) return std::nullopt;
  const double fraction = difference(from.fraction, to.fraction);
  const double seconds = difference(from.seconds.value_or(0), to.seconds.value_or(0));
  if (!to.seconds && to.fraction_kind == Fraction::picoseconds)
    return std::remainder(fraction, 1e12);
  if (seconds == 0 || to.fraction_kind == Fraction::free_running || runs_on(from, to))
    return fraction;
  if (to.fraction_kind == Fraction::picoseconds) return 1e12 * seconds + fraction;
  if (samples_per_second_ == 0) return std::nullopt;
  return samples_per_second_ * seconds + fraction;
}

std::optional<std::int64_t> Counter::by_time(const Point& from, const Header& to) const {
  const auto ticks = ticks_between(from.header, to);
  if (!ticks || ticks_per_packet_ == 0) return std::nullopt;
  const double packets = *ticks / ticks_per_packet_;
  if (std::abs(packets) > kMaxPackets) return std::nullopt;
  const std::int64_t nearest = nearest_with_count(packets, counts_between(from.header, to));
  // Picoseconds are rounded, so the step may be off by one.
  const double rounding = to.fraction_kind == Fraction::picoseconds ? 1 / ticks_per_packet_ : 0;
  if (std::abs(packets - static_cast<double>(nearest)) > kTolerance + rounding * std::abs(packets))
    return std::nullopt;
  return from.number + nearest;
}

std::int64_t Counter::by_count(const Header& to) const {
  const std::int64_t counted = counts_between(previous_.header, to);
  const auto between = ticks_between(previous_.header, to);
  const double ticks = between.value_or(0);
  if (between && jitter_ >= kJitterThreshold)
    return nearest_with_count(ticks / mean_ticks_, counted);
  if (!between && ticks_per_packet_ != 0 && to.seconds > previous_.header.seconds) {
    // The sample rate is not known yet, but the samples since the new second began give a minimum.
    const double min_packets = std::floor(static_cast<double>(to.fraction) / ticks_per_packet_) + 1;
    return nearest_with_count(min_packets + 7.5, counted);
  }
  if (ticks_per_packet_ == 0 && ticks != 0) {
    return ticks < 0 ? counted - kCounts : (counted + kCounts - 1) % kCounts + 1;
  }
  // A clock that is set back is a restart, which the assembler has to see.
  if (ticks < -kCounts * ticks_per_packet_)
    return std::llround(std::max(ticks / ticks_per_packet_, -kMaxPackets));
  const bool far_ahead = ticks > kCounts / 2.0 * ticks_per_packet_;
  if (far_ahead) return (counted + kCounts - 1) % kCounts + 1;
  return counted <= kCounts / 2 ? counted : counted - kCounts;
}

bool Counter::learn(const Header& to, std::int64_t packets) {
  const Header& from = previous_.header;
  const auto ticks = ticks_between(from, to);
  if (!ticks) {
    if (packets == 1 && ticks_per_packet_ != 0 && to.seconds == from.seconds.value_or(0) + 1 &&
        to.fraction < from.fraction) {
      samples_per_second_ = ticks_per_packet_ - difference(from.fraction, to.fraction);
    }
    return false;
  }
  if (packets == 1 && to.seconds != from.seconds) never_resets_ = runs_on(from, to);
  if (ticks_per_packet_ == 0 && packets != 0)
    ticks_per_packet_ = std::max(*ticks / static_cast<double>(packets), 0.0);
  if (counts_between(from, to) != 1 || *ticks <= 0) return false;
  // Two equal steps in a row set the rate, whatever it was before.
  const bool steady = std::abs(*ticks - latest_ticks_) <= 1;
  if (steady) ticks_per_packet_ = *ticks;
  jitter_ = std::clamp(jitter_ + (steady ? -1 : 1), 0, 2 * kJitterThreshold);
  if (packets == 1) mean_ticks_ += (*ticks - mean_ticks_) / std::min(++steps_seen_, kStepsInMean);
  if (mean_ticks_ == 0) jitter_ = 0;
  latest_ticks_ = *ticks;
  return steady;
}

std::int64_t Counter::number(const Header& header) {
  if (!begun_) {
    begun_ = true;
    previous_ = trusted_ = origin_ = {header, first_};
    return first_;
  }
  auto timed = by_time(trusted_, header);
  if (!timed && untimed_ > 0) timed = by_time(previous_, header);
  std::int64_t number = timed ? *timed : previous_.number + by_count(header);
  const bool no_rate = ticks_per_packet_ == 0;
  if (learn(header, number - previous_.number) && !std::exchange(rate_confirmed_, true)) {
    // The first step may have hidden a loss, so the packet is numbered again from the origin. The
    // jump leaves the first frame incomplete.
    if (const auto again = by_time(origin_, header); again > number) {
      number = again.value_or(number);
      timed = again;
    }
  }
  previous_ = {header, number};
  untimed_ = timed || no_rate || untimed_ == 2 ? 0 : untimed_ + 1;
  if (untimed_ == 0) trusted_ = previous_;
  return number;
}

std::optional<Counter::Steady> Counter::steady(const Header& header) const {
  // From half a second on, a step in picoseconds could also be one backwards.
  constexpr double kLongestStep = 4e11;
  const Header& latest = previous_.header;
  const bool settled = header.fraction_kind == Fraction::none
                           ? ticks_per_packet_ == 0 && latest_ticks_ == 0 && mean_ticks_ == 0
                           : rate_confirmed_ && jitter_ == 0 && steps_seen_ >= kStepsInMean &&
                                 ticks_per_packet_ == latest_ticks_ &&
                                 latest_ticks_ < kLongestStep &&
                                 latest_ticks_ == std::floor(latest_ticks_);
  if (!begun_ || !settled || untimed_ != 0 || header.fraction_kind != latest.fraction_kind ||
      header.seconds != latest.seconds) {
    return std::nullopt;
  }
  return Steady{previous_.number, latest.count, latest.fraction,
                static_cast<std::uint64_t>(static_cast<std::int64_t>(latest_ticks_)), mean_ticks_};
}

void Counter::resume(const Steady& steady) {
  trusted_.number = previous_.number = steady.number;
  trusted_.header.count = previous_.header.count = steady.count;
  trusted_.header.fraction = previous_.header.fraction = steady.fraction;
  ticks_per_packet_ = latest_ticks_ = static_cast<double>(static_cast<std::int64_t>(steady.ticks));
  mean_ticks_ = steady.mean_ticks;
}

bool Counter::is_adjacent(const Header& header) const {
  const std::int64_t counted = counts_between(previous_.header, header);
  return counted == 1 || (counted == 0 && ticks_between(previous_.header, header) == 0);
}

std::optional<std::int64_t> Counter::number_for_other_stream(const Header& header) const {
  if (header.fraction_kind == Fraction::none) return previous_.number;
  const auto ticks = ticks_between(previous_.header, header);
  if (ticks == 0) return previous_.number;
  if (!ticks || ticks_per_packet_ == 0) return std::nullopt;
  return previous_.number +
         std::llround(std::clamp(*ticks / ticks_per_packet_, -kMaxPackets, kMaxPackets));
}

}  // namespace headrace::vita
