#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <optional>

#include "presets/vita49/vita_header.hpp"

namespace headrace::vita {

/// Gives the packets of one VITA 49 stream numbers that do not wrap.
///
/// A header's count has only 4 bits, so it cannot show a loss of 16 packets. The counter therefore
/// learns how far the timestamp advances with each packet. If the time since a trusted packet is a
/// whole number of packets, and agrees with the count, it gives the number, however long the gap
/// was. Otherwise the count gives it, and the time only chooses among the numbers with that count.
/// A single wrong timestamp does not shift the later packets. A clock that is set far back makes
/// the numbers jump back, so that the assembler sees a restart. Without fractional timestamps, only
/// a loss of up to 7 packets in a row is numbered correctly.
class Counter {
 public:
  /// The first packet gets the number `first`.
  explicit Counter(std::int64_t first = 0) : first_(first) {}

  std::int64_t number(const Header& header);
  /// Whether the packet is plainly the next: its count has risen by one and its timestamp by the
  /// usual step, within the same second. `step` then does what `number` would, in far less time.
  [[nodiscard]] bool is_next(const Header& header) const {
    const Header& from = previous_.header;
    if (!begun_ || untimed_ != 0 || counts_between(from, header) != 1 ||
        header.fraction_kind != from.fraction_kind || header.seconds != from.seconds) {
      return false;
    }
    if (header.fraction_kind == Fraction::none) return ticks_per_packet_ == 0;
    const double ticks = difference(from.fraction, header.fraction);
    return rate_confirmed_ && ticks > 0 && ticks < kLongestPlainStep &&
           std::abs(ticks - latest_ticks_) <= 1 &&
           std::abs(ticks - ticks_per_packet_) <= kTolerance / 2 * ticks_per_packet_;
  }
  std::int64_t step(const Header& header) {
    Header& latest = previous_.header;
    if (header.fraction_kind != Fraction::none)
      learn_step(difference(latest.fraction, header.fraction), 1);
    trusted_.header.count = latest.count = header.count;
    trusted_.header.fraction = latest.fraction = header.fraction;
    return trusted_.number = ++previous_.number;
  }
  /// The number of the latest packet.
  [[nodiscard]] std::int64_t latest() const { return previous_.number; }
  /// Returns the number that this stream has at the time of a packet of another stream, which must
  /// have the same clock and rate. Returns nothing if the rate is needed and not yet known.
  [[nodiscard]] std::optional<std::int64_t> number_for_other_stream(const Header& header) const;
  [[nodiscard]] bool knows_rate() const { return ticks_per_packet_ != 0; }
  /// Whether the packet's timestamp gives its number, however far it is from the previous packet.
  [[nodiscard]] bool can_time(const Header& header) const {
    return by_time(previous_, header).has_value();
  }
  /// Whether the packet is a copy of the previous one, or the next by its count.
  [[nodiscard]] bool is_adjacent(const Header& header) const;

 private:
  static constexpr std::int64_t kCounts = 16;
  static constexpr double kTolerance = 0.05;  // This is a fraction of the time between packets.
  static constexpr int kJitterThreshold = 4;
  // From half a second on, a step in picoseconds could also be one backwards.
  static constexpr double kLongestPlainStep = 4e11;

  struct Point {
    Header header;
    std::int64_t number = 0;
  };

  static double difference(std::uint64_t from, std::uint64_t to) {
    return static_cast<double>(static_cast<std::int64_t>(to - from));
  }
  static std::int64_t counts_between(const Header& from, const Header& to) {
    return (to.count - from.count) % kCounts;
  }
  static std::int64_t nearest_with_count(double packets, std::int64_t counted);

  [[nodiscard]] std::optional<double> ticks_between(const Header& from, const Header& to) const;
  /// Whether the fraction ran on through a change of second, though its kind says that it resets.
  [[nodiscard]] bool runs_on(const Header& from, const Header& to) const;
  /// Returns the packet's number, if its timestamp and its count agree on one.
  [[nodiscard]] std::optional<std::int64_t> by_time(const Point& from, const Header& to) const;
  /// Estimates how many packets `to` is ahead of the previous one, when `by_time` cannot tell.
  [[nodiscard]] std::int64_t by_count(const Header& to) const;
  /// Updates the rate from a step of that many packets. Returns whether the step confirms it.
  bool learn(const Header& to, std::int64_t packets);
  /// Does that for a step in which the count rose by one.
  bool learn_step(double ticks, std::int64_t packets) {
    // Two equal steps in a row set the rate, whatever it was before.
    const bool steady = std::abs(ticks - latest_ticks_) <= 1;
    if (steady) ticks_per_packet_ = ticks;
    jitter_ = std::clamp(jitter_ + (steady ? -1 : 1), 0, 2 * kJitterThreshold);
    if (packets == 1) mean_ticks_ += (ticks - mean_ticks_) * (1 / std::min(++steps_seen_, 1024.0));
    if (mean_ticks_ == 0) jitter_ = 0;
    latest_ticks_ = ticks;
    return steady;
  }

  std::int64_t first_;
  bool begun_ = false;
  bool rate_confirmed_ = false;
  Point origin_;
  Point previous_;
  // The packet from which time is measured. It stays put while `untimed_` is above 0, so that one
  // wrong timestamp shifts nothing.
  Point trusted_;
  /// The packets in a row that `by_time` could not number. The third becomes the trusted one.
  int untimed_ = 0;
  double ticks_per_packet_ = 0;
  double latest_ticks_ = 0;
  // This rises with unequal steps and falls with equal ones. While it is high, the mean step stands
  // in for the rate.
  int jitter_ = 0;
  double mean_ticks_ = 0;
  double steps_seen_ = 0;
  double samples_per_second_ = 0;
  bool never_resets_ = false;
};

}  // namespace headrace::vita
