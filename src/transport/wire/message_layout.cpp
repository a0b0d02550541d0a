#include "transport/wire/message_layout.hpp"

#include <algorithm>

#include "core/fail.hpp"
#include "core/units.hpp"
#include "transport/wire/protocol.hpp"

namespace headrace {

MessageLayout::MessageLayout(const std::vector<ArrayType>& types) {
  if (types.size() > protocol::kMaxParts) {
    reject("a message may have {} parts, not {}; send several", protocol::kMaxParts, types.size());
  }
  std::uint64_t content = 0;
  for (const ArrayType& type : types) {
    const auto size = protocol::checked_bytes(type.dtype, type.shape);
    content += size.value_or(0);
    if (!size || content > kLargestFrame) {
      reject("a message may have {} in all, and each part {} axes; send it in pieces",
             format_size(kLargestFrame), kMaxAxes);
    }
    parts.push_back({round_up(bytes, protocol::kAlignment), type});
    bytes = parts.back().offset + *size;
  }
}

std::vector<ArrayType> types_of(const std::vector<Array>& arrays) {
  std::vector<ArrayType> types(arrays.size());
  std::ranges::transform(arrays, types.begin(), &Array::type);
  return types;
}

bool is_valid_message(const FrameInfo& frame) {
  return frame.size <= protocol::kLargestMessage &&
         std::ranges::all_of(frame.parts, [&](const Part& part) {
           const auto bytes = protocol::checked_bytes(part.type.dtype, part.type.shape);
           return bytes && Wide{part.offset} + *bytes <= frame.size;
         });
}

}  // namespace headrace
