#include "core/names.hpp"

#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <cctype>
#include <numeric>
#include <utility>
#include <vector>

#include "core/fail.hpp"

namespace headrace {
namespace {

std::size_t edit_distance(std::string_view from, std::string_view to) {
  std::vector<std::size_t> row(to.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (const char letter : from) {
    std::size_t diagonal = row[0]++;
    for (std::size_t i = 1; i < row.size(); ++i) {
      const std::size_t replace = diagonal + (letter == to[i - 1] ? 0 : 1);
      diagonal = std::exchange(row[i], std::min({replace, row[i] + 1, row[i - 1] + 1}));
    }
  }
  return row.back();
}

}  // namespace

std::string_view without_blanks(std::string_view text, std::string_view blanks) {
  text.remove_prefix(std::min(text.find_first_not_of(blanks), text.size()));
  return text.substr(0, text.find_last_not_of(blanks) + 1);
}

std::string lower_case(std::string_view text) {
  std::string lower(text);
  for (char& letter : lower) {
    letter = static_cast<char>(std::tolower(static_cast<unsigned char>(letter)));
  }
  return lower;
}

std::string did_you_mean(std::string_view text, std::span<const std::string_view> known) {
  const auto distance = [lower = lower_case(text)](std::string_view name) {
    return edit_distance(lower, name);
  };
  const std::string_view nearest = *std::ranges::min_element(known, {}, distance);
  const bool alike = 2 * distance(nearest) <= std::max(text.size(), nearest.size());
  return alike ? fmt::format("; did you mean '{}'?", nearest) : ".";
}

std::size_t choose(std::string_view text, std::span<const std::string_view> known) {
  const auto found = std::ranges::find(known, lower_case(text));
  if (found == known.end()) reject("'{}' is not one of: {}", text, fmt::join(known, ", "));
  return static_cast<std::size_t>(found - known.begin());
}

bool parse_low_latency(std::string_view text) {
  constexpr std::array<std::string_view, 2> kNames{"normal", "low"};
  return choose(text, kNames) == 1;
}

}  // namespace headrace
