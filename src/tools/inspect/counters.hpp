// Finding the fields of an unknown header that count something.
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
  std::uint64_t step = 1;  ///< 0 for uneven steps.
  std::size_t count = 0;   ///< Of places, from the lowest to the highest.
  /// More than one of its bytes changes, which proves their order.
  bool carries = false;
};

struct Framing {
  Counter frame;
  Counter position;
};

/// The pair of fields that gives each packet a place of its own and leaves the fewest empty.
std::optional<Framing> find_framing(const Samples& samples);
/// A field that rises with every packet.
std::optional<Counter> find_running_counter(const Samples& samples);

}  // namespace headrace::inspect
