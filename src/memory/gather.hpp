#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <span>

namespace headrace {

struct Copy {
  const std::byte* from;
  std::byte* to;
  std::uint32_t size;
  /// Used only to place packets: `count` payloads of `size` bytes lie `stride` apart at the source.
  std::uint16_t count = 1;
  std::uint16_t stride = 0;
};

/// Makes many small copies from device memory into pinned memory, and waits for them.
using Gather = std::function<void(std::span<const Copy>)>;

}  // namespace headrace
