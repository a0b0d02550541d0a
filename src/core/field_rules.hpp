// What a layout tells the assembler about the header fields that come with each fragment.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <vector>

namespace headrace {

/// How a frame gets its value of a kept field.
enum class KeepRule : std::uint8_t {
  first,  ///< From the packet with the lowest position.
  last,   ///< From the packet with the highest position, or from the notice that ends the frame.
  bitwise_or,
  least,
  greatest,
  // No packet has these. They are worked out when the frame closes.
  length,
  seconds,
  picoseconds,
};

inline bool is_derived(KeepRule rule) { return rule >= KeepRule::length; }

/// Stands for the position of a packet in a frame whose start was not seen.
inline constexpr std::int64_t kUnknownPosition = INT64_MIN;

/// How a packet's header shows that it starts or ends a frame.
struct Boundary {
  enum class Test : std::uint8_t {
    equals,   ///< The field has one of `values`.
    falls,    ///< The field is lower than in the packet before.
    changes,  ///< The field differs from that of the packet before.
  };

  /// `previous` is the field's value in the packet before, if there was one.
  [[nodiscard]] bool is_met(std::uint64_t value, std::optional<std::uint64_t> previous) const {
    if (test == Test::equals) return std::ranges::find(values, value) != values.end();
    return previous && (test == Test::falls ? value < *previous : value != *previous);
  }

  Test test = Test::equals;
  std::size_t field = 0;
  std::vector<std::uint64_t> values;
};

}  // namespace headrace
