// Kernels and vectorised loops include this file, so it includes little itself.
#pragma once

#include <cstddef>
#include <cstdint>

struct CUstream_st;

namespace headrace {

/// A batch of frames that lie back to back in the processor's memory. Each frame is aligned to
/// every power of two that divides its size, up to 256.
struct Frames {
  const std::byte* from;
  std::byte* to;
  std::uint32_t count;
  /// A flag for each frame, which is 0 once the frame is vetoed. A stage may skip such a frame.
  std::uint32_t* keep;
};

/// Calls `function` with the input and the output of each frame that is not vetoed. It reads the
/// keep flags, so it is only for frames in host memory.
template <typename Function>
void for_each_kept(const Frames& frames, std::size_t from_bytes, std::size_t to_bytes,
                   Function function) {
  for (std::size_t i = 0; i < frames.count; ++i) {
    if (frames.keep[i] != 0) function(frames.from + i * from_bytes, frames.to + i * to_bytes);
  }
}

}  // namespace headrace
