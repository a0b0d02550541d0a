#pragma once

#include <algorithm>
#include <span>

#include "headrace/types.hpp"

namespace headrace {

/// Frames that lie back to back. Only those with parts may differ in size.
class FrameSpan {
 public:
  explicit FrameSpan(std::span<const FrameInfo> frames) : frames_(frames) {}

  [[nodiscard]] std::size_t size() const { return frames_.size(); }
  [[nodiscard]] FrameSpan first(std::size_t limit) const {
    return FrameSpan(frames_.first(std::min(limit, size())));
  }

  [[nodiscard]] std::uint64_t bytes() const {
    if (uniform()) return size() * frames_.front().size;
    std::uint64_t sum = 0;
    for (const FrameInfo& frame : frames_) sum += frame.size;
    return sum;
  }

  /// The longest prefix that fits in `room` bytes.
  [[nodiscard]] FrameSpan within(std::uint64_t room) const {
    if (uniform()) return first(room / frames_.front().size);
    std::size_t count = 0;
    for (; count < size() && frames_[count].size <= room; ++count) room -= frames_[count].size;
    return first(count);
  }

 private:
  [[nodiscard]] bool uniform() const {
    return !frames_.empty() && frames_.front().parts.empty() && frames_.front().size > 0;
  }

  std::span<const FrameInfo> frames_;
};

}  // namespace headrace
