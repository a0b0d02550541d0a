// Finds the counters in an unknown packet header.
#pragma once

#include <optional>
#include <vector>

#include "layout/field.hpp"
#include "presets/sample.hpp"

namespace headrace::inspect {

/// A field whose values rise in steps.
struct Counter {
  Field field;
  std::uint64_t lowest = 0;
  std::uint64_t step = 1;  ///< 0 if the steps are uneven.
  std::size_t count = 0;   ///< How many values it takes, from lowest to highest.
  /// Whether more than one of its bytes changes, which reveals the byte order.
  bool carries = false;
};

struct Framing {
  Counter frame;
  Counter position;
};

/// Finds the frame counter and the position field that best give each packet a position of its own,
/// and leave the fewest positions empty.
std::optional<Framing> find_framing(const Samples& samples);
/// Finds a field that rises with every packet.
std::optional<Counter> find_running_counter(const Samples& samples);

}  // namespace headrace::inspect
