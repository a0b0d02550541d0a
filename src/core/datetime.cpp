#include "core/datetime.hpp"

#include <fmt/chrono.h>

#include <algorithm>

namespace headrace {
namespace {

/// Whether the text begins like the pattern, in which 0 stands for any digit.
bool begins_like(std::string_view text, std::string_view pattern) {
  return std::ranges::equal(text.substr(0, pattern.size()), pattern, [](char letter, char wanted) {
    return wanted == '0' ? letter >= '0' && letter <= '9' : letter == wanted;
  });
}

int digits_at(std::string_view text, std::size_t at, std::size_t count) {
  int value = 0;
  for (const char digit : text.substr(at, count)) value = value * 10 + (digit - '0');
  return value;
}

/// Reads the digits of `HH:MM` as seconds.
std::optional<int> hours_and_minutes(std::string_view text) {
  const int hours = digits_at(text, 0, 2);
  const int minutes = digits_at(text, 3, 2);
  return hours < 24 && minutes < 60 ? std::optional((hours * 60 + minutes) * 60) : std::nullopt;
}

/// How many seconds a zone is ahead of UTC.
std::optional<int> zone_offset(std::string_view zone) {
  if (zone == "Z") return 0;
  if (zone.size() != 6 || !(begins_like(zone, "+00:00") || begins_like(zone, "-00:00")))
    return std::nullopt;
  const std::optional<int> seconds = hours_and_minutes(zone.substr(1));
  return seconds && zone.front() == '-' ? -*seconds : seconds;
}

}  // namespace

std::optional<std::string> format_datetime(Picoseconds time) {
  constexpr std::int64_t kYear10000 = 253'402'300'800;
  if (time < 0 || time / kPicosecondsInASecond >= kYear10000) return std::nullopt;
  std::string fraction =
      fmt::format("{:012}", static_cast<std::int64_t>(time % kPicosecondsInASecond));
  while (fraction.size() > 6 && fraction.ends_with("000")) fraction.resize(fraction.size() - 3);
  return fmt::format("{:%FT%T}.{}Z",
                     fmt::gmtime(static_cast<std::time_t>(time / kPicosecondsInASecond)), fraction);
}

std::string datetime_text(Time time) {
  const Wide nanoseconds = std::max(time, Time()).time_since_epoch().count();
  return format_datetime(nanoseconds * 1000).value_or("");
}

std::optional<Picoseconds> parse_datetime(std::string_view text) {
  constexpr std::string_view kPattern = "0000-00-00T00:00:00";
  if (!begins_like(text, kPattern)) return std::nullopt;
  const std::chrono::year_month_day date =
      std::chrono::year(digits_at(text, 0, 4)) / digits_at(text, 5, 2) / digits_at(text, 8, 2);
  const std::optional<int> clock = hours_and_minutes(text.substr(11));
  const int seconds = digits_at(text, 17, 2);
  text.remove_prefix(kPattern.size());
  Picoseconds time = 0;
  if (text.starts_with('.')) {
    text.remove_prefix(1);
    for (Wide worth = kPicosecondsInASecond / 10; begins_like(text, "0");
         worth /= 10, text.remove_prefix(1))
      time += worth * digits_at(text, 0, 1);
  }
  const std::optional<int> ahead = zone_offset(text);
  if (!date.ok() || !clock || seconds > 60 || !ahead) return std::nullopt;
  const Wide days = std::chrono::sys_days(date).time_since_epoch().count();
  time += (days * 86'400 + *clock + seconds - *ahead) * kPicosecondsInASecond;
  return time >= 0 ? std::optional(time) : std::nullopt;
}

}  // namespace headrace
