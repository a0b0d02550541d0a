#pragma once

#include <compare>
#include <cstdint>

namespace headrace {

/// Orders frames as they close: by run, which is the stream between two restarts, and then by
/// number.
struct FrameKey {
  std::uint32_t run = 0;
  std::int64_t number = 0;

  auto operator<=>(const FrameKey&) const = default;
};

}  // namespace headrace
