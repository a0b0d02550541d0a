#pragma once

#include <cstdint>
#include <vector>

#include "headrace/types.hpp"

namespace headrace {

/// The free stretches of a buffer. Low offsets go first, so that a lightly used buffer stays in
/// the caches.
class Extents {
 public:
  explicit Extents(std::uint64_t size = 0);

  /// The first stretch of `wanted` bytes; failing that, the longest one. May be empty.
  [[nodiscard]] ByteRange find(std::uint64_t wanted) const;
  /// False, changing nothing, unless the whole range is free.
  bool take(ByteRange range);
  void give_back(ByteRange range);

  [[nodiscard]] std::uint64_t free_bytes() const { return free_bytes_; }

 private:
  std::vector<ByteRange> free_;
  std::uint64_t free_bytes_ = 0;
};

}  // namespace headrace
