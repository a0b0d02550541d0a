#include "core/units.hpp"

#include <algorithm>
#include <cctype>
#include <charconv>
#include <cmath>
#include <initializer_list>
#include <optional>

#include "core/fail.hpp"
#include "core/names.hpp"

namespace headrace {
namespace {

struct Unit {
  std::string_view name;
  double factor;
};

constexpr double kLargestExactInteger = 9007199254740992.0;

/// A finite number followed by one of `units`, in any letter case.
std::optional<double> quantity(std::string_view text, std::initializer_list<Unit> units) {
  std::string digits = lower_case(text.substr(text.starts_with('+') ? 1 : 0));
  std::erase(digits, '_');
  auto format = std::chars_format::general;
  if (const std::size_t sign = digits.starts_with('-') ? 1 : 0;
      digits.compare(sign, 2, "0x") == 0 &&
      std::isxdigit(static_cast<unsigned char>(digits[sign + 2])) != 0) {
    digits.erase(sign, 2);
    format = std::chars_format::hex;
  }
  double number = 0;
  const char* const end = digits.data() + digits.size();
  const auto [rest, error] = std::from_chars(digits.data(), end, number, format);
  if (error != std::errc() || !std::isfinite(number)) return std::nullopt;
  std::string unit(rest, end);
  std::erase(unit, ' ');
  const auto* found = std::ranges::find(units, unit, &Unit::name);
  if (found == units.end()) return std::nullopt;
  return number * found->factor;
}

}  // namespace

std::uint64_t parse_count(std::string_view text) {
  std::string digits = lower_case(text);
  std::erase(digits, '_');
  const bool hexadecimal = digits.starts_with("0x");
  const char* const end = digits.data() + digits.size();
  std::uint64_t count = 0;
  const auto [rest, error] =
      std::from_chars(digits.data() + (hexadecimal ? 2 : 0), end, count, hexadecimal ? 16 : 10);
  if (error == std::errc() && rest == end) return count;
  const auto number = quantity(digits, {{"", 1}});
  if (!number || *number < 0 || *number > kLargestExactInteger || *number != std::floor(*number)) {
    reject("'{}' is not a whole number from 0 up, such as 1000, 1e6 or 0x10", text);
  }
  return static_cast<std::uint64_t>(*number);
}

double parse_number(std::string_view text) {
  const auto number = quantity(text, {{"", 1}});
  if (!number) reject("'{}' is not a number, such as 1.25 or -32", text);
  return *number;
}

double parse_probability(std::string_view text) {
  const auto number = quantity(text, {{"", 1}, {"%", 0.01}});
  if (!number || *number < 0 || *number > 1) {
    reject("'{}' is not a probability from 0 to 1, such as 0.001 or 0.1%", text);
  }
  return *number;
}

std::uint64_t parse_size(std::string_view text) {
  const auto bytes = quantity(text, {{"", 1},
                                     {"b", 1},
                                     {"kb", 1e3},
                                     {"mb", 1e6},
                                     {"gb", 1e9},
                                     {"kib", kKiB},
                                     {"mib", kMiB},
                                     {"gib", kGiB}});
  const auto bare = quantity(text, {{"", 1}, {"b", 1}});
  if (!bytes || *bytes < 0 || (bare && *bare != std::floor(*bare)) ||
      *bytes > kLargestExactInteger) {
    reject("'{}' is not a size; write it as 256MiB (units: B, KiB, MiB, GiB, kB, MB, GB)", text);
  }
  return static_cast<std::uint64_t>(std::llround(*bytes));
}

Duration parse_duration(std::string_view text) {
  if (text == "0") return Duration::zero();
  constexpr double kTenYears = 3.2e17;
  const auto nanoseconds = quantity(
      text, {{"ns", 1}, {"us", 1e3}, {"ms", 1e6}, {"s", 1e9}, {"min", 6e10}, {"h", 3.6e12}});
  if (!nanoseconds || *nanoseconds < 0 || *nanoseconds > kTenYears) {
    reject("'{}' is not a time; write it with a unit, as 200ms (ns, us, ms, s, min, h)", text);
  }
  return Duration(std::llround(*nanoseconds));
}

Rate parse_rate(std::string_view text) {
  if (lower_case(text) == "max") return {};
  const auto bits = quantity(
      text.ends_with("/s") ? text.substr(0, text.size() - 2) : text,
      {{"bit", 1}, {"kbit", 1e3}, {"mbit", 1e6}, {"gbit", 1e9}, {"mbps", 1e6}, {"gbps", 1e9}});
  if (!bits || *bits < 1) {
    reject("'{}' is not a rate; write it as 10Gbit (kbit, Mbit, Gbit), or as max", text);
  }
  return {*bits};
}

std::string format_count(std::uint64_t count) {
  return count < 1000 ? std::to_string(count)
                      : fmt::format("{},{:03}", format_count(count / 1000), count % 1000);
}

std::string format_size(std::uint64_t bytes) {
  for (const Unit unit : {Unit{"GiB", kGiB}, Unit{"MiB", kMiB}, Unit{"KiB", kKiB}}) {
    const double amount = static_cast<double>(bytes) / unit.factor;
    if (amount >= 1) return fmt::format("{:.4g} {}", amount, unit.name);
  }
  return fmt::format("{} B", bytes);
}

}  // namespace headrace
