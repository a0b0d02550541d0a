// SigMF's times: RFC 3339 in UTC, such as 2026-03-01T12:00:00.25Z.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "core/bytes.hpp"

namespace headrace::sigmf {

/// A time is counted in picoseconds since 1970.
using Picoseconds = Wide;
inline constexpr std::int64_t kSecond = 1'000'000'000'000;

/// Returns nothing for a time before 1970 or after 9999.
std::optional<std::string> format_datetime(Picoseconds time);
/// Returns nothing unless the text is such a time, from 1970 on.
std::optional<Picoseconds> parse_datetime(std::string_view text);

}  // namespace headrace::sigmf
