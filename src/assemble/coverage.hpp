#pragma once

#include <algorithm>
#include <cstdint>
#include <vector>

#include "headrace/types.hpp"

namespace headrace {

/// Records which bytes of a frame have arrived. It keeps ranges, since packets may have any size.
class Coverage {
 public:
  void clear() {
    ranges_.clear();
    bytes_ = 0;
  }

  [[nodiscard]] std::uint32_t bytes() const { return bytes_; }

  /// How many of the frame's first bytes have arrived without a gap.
  [[nodiscard]] std::uint32_t prefix() const {
    return ranges_.empty() || ranges_.front().begin != 0 ? 0 : ranges_.front().end;
  }

  [[nodiscard]] bool overlaps(std::uint32_t begin, std::uint32_t end) const {
    if (ranges_.empty() || ranges_.back().end <= begin) return false;
    return std::ranges::upper_bound(ranges_, begin, {}, &Range::end)->begin < end;
  }

  /// The range must not overlap any that was added before.
  void add(std::uint32_t begin, std::uint32_t end) {
    bytes_ += end - begin;
    if (!ranges_.empty() && ranges_.back().end == begin) {
      ranges_.back().end = end;
      return;
    }
    auto next = std::ranges::upper_bound(ranges_, begin, {}, &Range::end);
    if (next != ranges_.end() && next->begin == end) {
      end = next->end;
      next = ranges_.erase(next);
    }
    if (next != ranges_.begin() && next[-1].end == begin) {
      next[-1].end = end;
    } else {
      ranges_.insert(next, {begin, end});
    }
  }

  /// Forgets the bytes from `end` on.
  void truncate(std::uint32_t end) {
    for (; !ranges_.empty() && ranges_.back().end > end; ranges_.pop_back()) {
      Range& last = ranges_.back();
      bytes_ -= last.end - std::max(last.begin, end);
      last.end = end;
      if (last.begin < end) break;
    }
  }

  /// The ranges that have not arrived. An element that arrived in part counts as missing.
  [[nodiscard]] std::vector<ByteRange> holes(std::uint32_t frame_bytes,
                                             std::uint32_t element_bytes) const {
    std::vector<ByteRange> holes;
    std::uint32_t whole_until = 0;
    for (const Range& range : ranges_) {
      const std::uint32_t begin = (range.begin + element_bytes - 1) / element_bytes * element_bytes;
      const std::uint32_t end = range.end / element_bytes * element_bytes;
      if (begin >= end) continue;
      if (begin > whole_until) holes.push_back({whole_until, begin - whole_until});
      whole_until = end;
    }
    if (whole_until < frame_bytes) holes.push_back({whole_until, frame_bytes - whole_until});
    return holes;
  }

  /// Appends the offset and the size of each range that has arrived.
  void append_to(std::vector<std::uint64_t>& words) const {
    for (const Range& range : ranges_)
      words.insert(words.end(), {range.begin, range.end - range.begin});
  }

 private:
  struct Range {
    std::uint32_t begin;
    std::uint32_t end;
  };

  std::vector<Range> ranges_;
  std::uint32_t bytes_ = 0;
};

}  // namespace headrace
