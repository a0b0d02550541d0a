// What the source and the output share of the stream2 format, which DECTRIS describes in the folder
// stream_v2 of github.com/dectris/documentation.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "core/clock.hpp"
#include "headrace/types.hpp"

namespace headrace::stream2 {

inline constexpr std::uint64_t kDateTag = 0;
inline constexpr std::uint64_t kRowMajorArrayTag = 40;
inline constexpr std::uint64_t kSelfDescribedTag = 55799;
inline constexpr std::uint64_t kCompressionTag = 56500;

inline constexpr std::size_t kMostChannels = 16;

/// The fields that the source gives each frame, and from which the output restores an image's own.
/// The three times of an exposure are in nanoseconds.
enum Field : std::uint8_t { kSeriesId, kStartTime, kStopTime, kRealTime, kSeconds, kPicoseconds };
inline constexpr std::array<std::string_view, 6> kFieldNames{
    "series_id", "start_time", "stop_time", "real_time", "time_seconds", "time_picoseconds"};
inline constexpr std::uint64_t kUnknownTime = UINT64_MAX;
inline constexpr std::uint64_t kNanosecondsInASecond = 1'000'000'000;

/// The tag of a little-endian typed array (RFC 8746), if there is one for the type.
std::optional<std::uint64_t> array_tag_of(DType dtype);
std::optional<DType> dtype_of_array_tag(std::uint64_t tag);
/// Returns nothing unless it is the name of a type that has such a tag.
std::optional<DType> dtype_named(std::string_view name);

/// Reads a date as RFC 3339 writes it. Returns nothing unless it is valid, and from 1970 to 2199.
std::optional<Time> parse_date(std::string_view text);

}  // namespace headrace::stream2
