#pragma once

#include <cstdint>
#include <optional>

#include "presets/vita49/vita_header.hpp"

namespace headrace::vita {

/// Numbers one stream's packets. Their own count has 4 bits, so timestamps say how often it has
/// wrapped, where the two agree.
class Counter {
 public:
  /// The first packet gets `first`.
  explicit Counter(std::int64_t first = 0) : first_(first) {}

  std::int64_t number(const Header& header);
  /// What a packet of another stream with the same clock and rate is called here, if that can be
  /// told yet.
  [[nodiscard]] std::optional<std::int64_t> number_for_other_stream(const Header& header) const;

 private:
  struct Point {
    Header header;
    std::int64_t number = 0;
  };

  [[nodiscard]] std::optional<double> ticks_between(const Header& from, const Header& to) const;
  [[nodiscard]] std::optional<std::int64_t> by_time(const Point& from, const Header& to) const;
  [[nodiscard]] std::int64_t by_count(const Header& to) const;
  /// Returns whether the step confirms the rate.
  bool learn(const Header& to, std::int64_t packets);

  std::int64_t first_;
  bool begun_ = false;
  bool rate_confirmed_ = false;
  Point origin_;
  Point previous_;
  Point trusted_;  // So that one packet with a wild time shifts nothing.
  int untimed_ = 0;
  double ticks_per_packet_ = 0;
  double latest_ticks_ = 0;
  // For clocks that jitter, whose steps are seldom equal.
  int jitter_ = 0;
  double mean_ticks_ = 0;
  double steps_seen_ = 0;
  double samples_per_second_ = 0;
};

}  // namespace headrace::vita
