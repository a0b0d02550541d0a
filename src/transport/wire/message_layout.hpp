#pragma once

#include <cstdint>
#include <vector>

#include "headrace/types.hpp"

namespace headrace {

/// Lays out a message's parts in one frame. Throws InputError if the message exceeds a limit.
struct MessageLayout {
  explicit MessageLayout(const std::vector<ArrayType>& types);

  std::vector<Part> parts;
  std::uint64_t bytes = 0;
};

std::vector<ArrayType> types_of(const std::vector<Array>& arrays);
/// Whether a message that a peer describes is within the limits, with its parts inside it.
bool is_valid_message(const FrameInfo& frame);

}  // namespace headrace
