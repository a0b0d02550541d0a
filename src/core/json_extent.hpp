#pragma once

#include <cstddef>
#include <string_view>

namespace headrace {

/// What JSON would take to handle, found without parsing it. Copying and writing JSON take stack
/// for each level, and its parsed form takes many times the text's memory.
struct JsonExtent {
  /// If the text is not valid, the result holds for as much as a parser would read.
  static JsonExtent of(std::string_view text);

  /// How many objects and arrays lie within each other.
  int depth = 0;
  /// No fewer than the items of all those together.
  std::size_t values = 0;
};

}  // namespace headrace
