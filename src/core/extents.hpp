#pragma once

#include <cstdint>
#include <vector>

#include "headrace/types.hpp"

namespace headrace {

/// The free ranges of a buffer. Low offsets are used first, so that a lightly used buffer stays in
/// the caches.
class Extents {
 public:
  explicit Extents(std::uint64_t size = 0);

  /// The first free range of `wanted` bytes, or else the longest free range, which may be empty.
  [[nodiscard]] ByteRange find(std::uint64_t wanted) const;
  /// The first free range of `wanted` bytes that lies between two offsets, or else an empty one.
  [[nodiscard]] ByteRange find_within(std::uint64_t from, std::uint64_t to,
                                      std::uint64_t wanted) const;
  /// Marks the range as used. Returns false and changes nothing unless all of it is free.
  bool take(ByteRange range);
  void give_back(ByteRange range);

  [[nodiscard]] std::uint64_t free_bytes() const { return free_bytes_; }

 private:
  std::vector<ByteRange> free_;
  std::uint64_t free_bytes_ = 0;
};

}  // namespace headrace
