#include "core/json_extent.hpp"

#include <algorithm>

namespace headrace {

JsonExtent JsonExtent::of(std::string_view text) {
  JsonExtent extent;
  int depth = 0;
  bool in_string = false;
  for (std::size_t at = 0; at < text.size(); ++at) {
    const char letter = text[at];
    if (letter == '"') in_string = !in_string;
    if (in_string) {
      if (letter == '\\') ++at;
      continue;
    }
    const bool opens = letter == '[' || letter == '{';
    if (opens) extent.depth = std::max(extent.depth, ++depth);
    if (letter == ']' || letter == '}') --depth;
    if (opens || letter == ',') ++extent.values;
  }
  return extent;
}

}  // namespace headrace
