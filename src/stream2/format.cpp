#include "stream2/format.hpp"

#include <algorithm>
#include <chrono>
#include <utility>

#include "core/datetime.hpp"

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
  constexpr Picoseconds kYear2200 = Picoseconds{7'258'118'400} * kPicosecondsInASecond;
  const std::optional<Picoseconds> time = parse_datetime(text);
  if (!time || *time >= kYear2200) return std::nullopt;
  return Time(Duration(static_cast<std::int64_t>(*time / 1000)));
}

}  // namespace headrace::stream2
