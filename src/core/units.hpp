// Numbers, sizes, times and rates as users write and read them. Parsers throw InputError.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "core/clock.hpp"

namespace headrace {

inline constexpr std::size_t kKiB = 1024;
inline constexpr std::size_t kMiB = 1024 * kKiB;
inline constexpr std::size_t kGiB = 1024 * kMiB;

/// Payload bits a second. Zero means as fast as possible.
struct Rate {
  double bits_per_second = 0;

  [[nodiscard]] bool limited() const { return bits_per_second > 0; }
  [[nodiscard]] Duration time_for(std::uint64_t bytes) const {
    return limited() ? Duration(static_cast<std::int64_t>(8e9 * static_cast<double>(bytes) /
                                                          bits_per_second))
                     : Duration::zero();
  }
};

std::uint64_t parse_count(std::string_view text);  ///< 1000, 1_000, 1e3, 0x3e8
double parse_number(std::string_view text);
double parse_probability(std::string_view text);  ///< 0.001, 0.1%
std::uint64_t parse_size(std::string_view text);  ///< 256MiB, 8kB, 8192
Duration parse_duration(std::string_view text);   ///< 200ms, 1.5s
Rate parse_rate(std::string_view text);           ///< 95Gbit, 100Mbit/s, max

std::string format_count(std::uint64_t count);  ///< 1,600,000
std::string format_size(std::uint64_t bytes);   ///< 128 KiB

inline double gbit_per_second(std::uint64_t bytes, Duration elapsed) {
  return elapsed > Duration::zero()
             ? 8.0 * static_cast<double>(bytes) / static_cast<double>(elapsed.count())
             : 0.0;
}

template <typename T>
constexpr T divide_up(T value, T divisor) {
  return (value + divisor - 1) / divisor;
}

template <typename T>
constexpr T round_up(T value, T multiple) {
  return divide_up(value, multiple) * multiple;
}

}  // namespace headrace
