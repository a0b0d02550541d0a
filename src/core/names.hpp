// Reading names that users type, and suggesting the one they meant.
#pragma once

#include <algorithm>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "headrace/types.hpp"

namespace headrace {

std::string lower_case(std::string_view text);
std::string_view without_blanks(std::string_view text, std::string_view blanks = " \t\r");

/// Returns the end of a sentence about an unknown name: a suggestion, if a known name is similar.
std::string did_you_mean(std::string_view text, std::span<const std::string_view> known);

/// The index of `text` in `known`, in any letter case. Throws InputError listing the choices.
std::size_t choose(std::string_view text, std::span<const std::string_view> known);

/// Adds to `keys` those of each type in a table, without repeats.
template <typename Types>
std::vector<std::string_view> all_keys(std::vector<std::string_view> keys, const Types& types) {
  for (const auto& type : types) {
    for (const std::string_view key : type.keys) {
      if (std::ranges::find(keys, key) == keys.end()) keys.push_back(key);
    }
  }
  return keys;
}

/// Reads one of the types that a pipeline can compute with.
DType parse_dtype(std::string_view text);
DType parse_dtype_or_bool(std::string_view text);
MemoryKind parse_memory_kind(std::string_view text);
/// Reads `normal` or `low`, and returns whether it is `low`.
bool parse_low_latency(std::string_view text);

}  // namespace headrace
