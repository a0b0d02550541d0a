#include "stream2/format.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <chrono>
#include <utility>

namespace headrace::stream2 {
namespace {

constexpr std::array<std::pair<DType, std::uint64_t>, 11> kArrayTags{{{DType::uint8, 64},
                                                                      {DType::uint16, 69},
                                                                      {DType::uint32, 70},
                                                                      {DType::uint64, 71},
                                                                      {DType::int8, 72},
                                                                      {DType::int16, 77},
                                                                      {DType::int32, 78},
                                                                      {DType::int64, 79},
                                                                      {DType::float16, 84},
                                                                      {DType::float32, 85},
                                                                      {DType::float64, 86}}};

bool is_decimal_digit(char letter) { return letter >= '0' && letter <= '9'; }

/// Whether the text begins like the pattern, in which 0 stands for any digit.
bool begins_like(std::string_view text, std::string_view pattern) {
  return std::ranges::equal(text.substr(0, pattern.size()), pattern, [](char letter, char wanted) {
    return wanted == '0' ? is_decimal_digit(letter) : letter == wanted;
  });
}

int digits_at(std::string_view text, std::size_t at, std::size_t count) {
  int value = 0;
  for (const char digit : text.substr(at, count)) value = value * 10 + (digit - '0');
  return value;
}

}  // namespace

std::optional<std::uint64_t> array_tag_of(DType dtype) {
  for (const auto& [known, tag] : kArrayTags) {
    if (known == dtype) return tag;
  }
  return std::nullopt;
}

std::optional<DType> dtype_of_array_tag(std::uint64_t tag) {
  for (const auto& [dtype, known] : kArrayTags) {
    if (known == tag) return dtype;
  }
  return std::nullopt;
}

std::optional<DType> dtype_named(std::string_view name) {
  for (const auto& entry : kArrayTags) {
    if (name_of(entry.first) == name) return entry.first;
  }
  return std::nullopt;
}

std::optional<Time> parse_date(std::string_view text) {
  using namespace std::chrono;  // NOLINT(google-build-using-namespace)
  constexpr std::string_view kPattern = "0000-00-00T00:00:00";
  if (!begins_like(text, kPattern)) return std::nullopt;
  const year_month_day date =
      year(digits_at(text, 0, 4)) / digits_at(text, 5, 2) / digits_at(text, 8, 2);
  if (!date.ok() || date.year() < year(1970) || date.year() > year(2199)) return std::nullopt;
  Time time = sys_days(date) + hours(digits_at(text, 11, 2)) + minutes(digits_at(text, 14, 2)) +
              seconds(digits_at(text, 17, 2));
  text.remove_prefix(kPattern.size());
  if (text.starts_with('.')) {
    text.remove_prefix(1);
    for (Duration unit = 100ms; begins_like(text, "0"); unit /= 10, text.remove_prefix(1))
      time += unit * digits_at(text, 0, 1);
  }
  if (text != "Z") {
    if (text.size() != 6 || !(begins_like(text, "+00:00") || begins_like(text, "-00:00")))
      return std::nullopt;
    const minutes zone = hours(digits_at(text, 1, 2)) + minutes(digits_at(text, 4, 2));
    time += text.front() == '+' ? -zone : zone;
  }
  return time >= Time() ? std::optional(time) : std::nullopt;
}

std::string date_text(Time time) {
  const auto midnight = std::chrono::floor<std::chrono::days>(time);
  const std::chrono::year_month_day date(midnight);
  const std::chrono::hh_mm_ss clock(time - midnight);
  std::string text = fmt::format(
      "{:04}-{:02}-{:02}T{:02}:{:02}:{:02}.{:09}", static_cast<int>(date.year()),
      static_cast<unsigned>(date.month()), static_cast<unsigned>(date.day()), clock.hours().count(),
      clock.minutes().count(), clock.seconds().count(), clock.subseconds().count());
  if (text.ends_with("000")) text.resize(text.size() - 3);
  return text + "Z";
}

}  // namespace headrace::stream2
