// Dates with a time, as RFC 3339 writes them, such as 2026-03-01T12:00:00.25Z.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "core/bytes.hpp"
#include "core/clock.hpp"

namespace headrace {

/// A time is counted in picoseconds since 1970.
using Picoseconds = Wide;
inline constexpr std::int64_t kPicosecondsInASecond = 1'000'000'000'000;

/// Writes the time in UTC with 6, 9 or 12 decimals. Returns nothing before 1970 or after 9999.
std::optional<std::string> format_datetime(Picoseconds time);
/// The same for a time of the host's clock, which is taken to be in 1970 or later.
std::string datetime_text(Time time);
/// Returns nothing unless the text is such a time, from 1970 on. It may be in any zone.
std::optional<Picoseconds> parse_datetime(std::string_view text);

}  // namespace headrace
