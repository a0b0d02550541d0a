// Follows a counter that rolls over before its field is full, as a number within a second does.
#pragma once

#include <vector>

#include "tools/inspect/counters.hpp"

namespace headrace::inspect {

/// One of the fields that together make an id, like the digits of a number.
struct Digit {
  Field field;
  std::uint64_t lowest = 0;
  /// The distance from `lowest` at which it rolls over. It is 0 if no rollover was seen.
  std::uint64_t radix = 0;
};

/// Returns the digits of the id that the counter is, or is the low end of, with the lowest first.
/// A plain counter has one. A counter that goes back after a pause has restarted, not rolled over.
std::vector<Digit> find_digits(const Counter& counter, const Samples& samples);

/// Whether the field counts the seconds of a stream that never pauses.
bool counts_seconds(const Field& field, const Samples& samples);

}  // namespace headrace::inspect
