#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "stages/step.hpp"

namespace headrace {

/// Tells a loop or a kernel which elements were lost, for a stage that leaves those out. Blanking
/// them would not do, because a frame of raw integers has no invalid value.
class LossMask {
 public:
  /// A frame has `elements` of `width` bytes each.
  LossMask(Processor& processor, std::size_t elements, std::size_t width);

  /// Calls `queue(first, count, lost)` for each run of neighbouring frames that lack the same
  /// ranges. For the work that it queues, `lost` has a byte for each element, which is 1 if the
  /// element was lost. It is null for complete frames.
  template <typename Queue>
  void for_each_run(std::span<const FrameInfo> frames, const Queue& queue) {
    for (std::uint32_t first = 0, end = 0; first < frames.size(); first = end) {
      while (end < frames.size() && frames[end].missing == frames[first].missing) ++end;
      queue(first, end - first, show(frames[first].missing));
    }
  }

 private:
  const std::uint8_t* show(const std::vector<ByteRange>& missing);

  Processor& processor_;
  std::size_t width_;
  Buffer mask_;
  std::vector<ByteRange> shown_;
};

}  // namespace headrace
