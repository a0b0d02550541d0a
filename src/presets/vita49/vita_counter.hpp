#pragma once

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
  /// The little that changes in a counter while each packet's count rises by one and its timestamp
  /// by the usual step. It numbers such packets as the counter would, in far less time.
  struct Steady {
    [[nodiscard]] bool is_followed_by(const Header& next) const {
      // Picoseconds are rounded, so a step may differ by one, if that is a small part of it.
      const std::uint64_t slack = ticks > 100 ? 1 : 0;
      return (next.count - count) % kCounts == 1 &&
             next.fraction - fraction - ticks + slack <= 2 * slack;
    }
    void step(const Header& next) {
      ticks = next.fraction - fraction;
      mean_ticks +=
          (static_cast<double>(static_cast<std::int64_t>(ticks)) - mean_ticks) / kStepsInMean;
      fraction = next.fraction;
      count = next.count;
      ++number;
    }

    std::int64_t number;
    unsigned count;
    std::uint64_t fraction;
    std::uint64_t ticks;
    double mean_ticks;
  };

  static constexpr std::int64_t kCounts = 16;
  static constexpr double kStepsInMean = 1024;

  /// The first packet gets the number `first`.
  explicit Counter(std::int64_t first = 0) : first_(first) {}

  std::int64_t number(const Header& header);
  /// Gives nothing unless the rate is settled, and the latest packet had the seconds and the kind
  /// of timestamp of `header`. Only such packets may be given to the result.
  [[nodiscard]] std::optional<Steady> steady(const Header& header) const;
  /// Goes on from the packets that `steady` has numbered.
  void resume(const Steady& steady);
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
  struct Point {
    Header header;
    std::int64_t number = 0;
  };

  [[nodiscard]] std::optional<double> ticks_between(const Header& from, const Header& to) const;
  /// Whether the fraction ran on through a change of second, though its kind says that it resets.
  [[nodiscard]] bool runs_on(const Header& from, const Header& to) const;
  /// Returns the packet's number, if its timestamp and its count agree on one.
  [[nodiscard]] std::optional<std::int64_t> by_time(const Point& from, const Header& to) const;
  /// Estimates how many packets `to` is ahead of the previous one, when `by_time` cannot tell.
  [[nodiscard]] std::int64_t by_count(const Header& to) const;
  /// Updates the rate from a step of that many packets. Returns whether the step confirms it.
  bool learn(const Header& to, std::int64_t packets);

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
