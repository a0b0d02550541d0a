#include "record/sigmf/datetime.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <charconv>
#include <chrono>

namespace headrace::sigmf {

std::optional<std::string> format_datetime(Picoseconds time) {
  constexpr std::int64_t kYear10000 = 253'402'300'800;
  if (time < 0 || time / kSecond >= kYear10000) return std::nullopt;
  const std::chrono::sys_seconds whole{
      std::chrono::seconds(static_cast<std::int64_t>(time / kSecond))};
  const auto day = std::chrono::floor<std::chrono::days>(whole);
  const std::chrono::year_month_day date(day);
  const std::chrono::hh_mm_ss clock(whole - day);
  std::string fraction = fmt::format("{:012}", static_cast<std::int64_t>(time % kSecond));
  while (fraction.size() > 6 && fraction.ends_with("000")) fraction.resize(fraction.size() - 3);
  return fmt::format("{:04}-{:02}-{:02}T{:02}:{:02}:{:02}.{}Z", static_cast<int>(date.year()),
                     static_cast<unsigned>(date.month()), static_cast<unsigned>(date.day()),
                     clock.hours().count(), clock.minutes().count(), clock.seconds().count(),
                     fraction);
}

std::optional<Picoseconds> parse_datetime(std::string_view text) {
  constexpr std::string_view kForm = "0000-00-00T00:00:00";
  const auto is_digit = [](char letter) { return letter >= '0' && letter <= '9'; };
  const auto fits = [&](char form, char letter) {
    return form == '0' ? is_digit(letter) : form == letter;
  };
  if (!text.ends_with('Z') || !std::ranges::equal(kForm, text.substr(0, kForm.size()), fits))
    return std::nullopt;
  const auto number = [&](std::size_t at, std::size_t digits) {
    unsigned value = 0;
    std::from_chars(&text[at], &text[at + digits], value);
    return value;
  };
  const auto date = std::chrono::year(static_cast<int>(number(0, 4))) /
                    std::chrono::month(number(5, 2)) / std::chrono::day(number(8, 2));
  if (!date.ok() || number(0, 4) < 1970 || number(11, 2) > 23 || number(14, 2) > 59 ||
      number(17, 2) > 60)
    return std::nullopt;
  const Wide days = std::chrono::sys_days(date).time_since_epoch().count();
  Picoseconds time =
      (((days * 24 + number(11, 2)) * 60 + number(14, 2)) * 60 + number(17, 2)) * kSecond;

  const std::string_view fraction = text.substr(kForm.size(), text.size() - kForm.size() - 1);
  if (fraction.empty()) return time;
  if (fraction.front() != '.') return std::nullopt;
  std::int64_t worth = kSecond;
  for (const char digit : fraction.substr(1)) {
    if (!is_digit(digit)) return std::nullopt;
    worth /= 10;
    time += Wide{worth} * (digit - '0');
  }
  return time;
}

}  // namespace headrace::sigmf
