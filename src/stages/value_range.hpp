// Follows the values that a frame can hold through a chain, to warn of stages that clamp them.
#pragma once

#include <optional>
#include <string>

#include "stages/stage.hpp"

namespace headrace {

struct ValueRange {
  double lowest;
  double highest;

  /// The valid values of an integer type. A floating-point type says nothing about its values.
  static std::optional<ValueRange> of(Element element);
};

/// Returns the values that the stage makes of `input`, if they are known. Warns, naming `location`,
/// if it has to clamp more than a quarter of that range, or turn as much into infinities.
std::optional<ValueRange> follow_values(const Stage& stage, std::optional<ValueRange> input,
                                        const std::string& location);

}  // namespace headrace
