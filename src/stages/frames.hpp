// Kernels and vectorised loops include this file, so it includes little itself.
#pragma once

#include <cstddef>
#include <cstdint>

struct CUstream_st;

namespace headrace {

class ThreadPool;

/// A batch of frames that lie back to back in the processor's memory. Each frame is aligned to
/// every power of two that divides its size, up to 256.
struct Frames {
  const std::byte* from;
  std::byte* to;
  std::uint32_t count;
  /// A flag for each frame, which is 0 once the frame is vetoed. A stage may skip such a frame.
  std::uint32_t* keep;
  /// The threads that a CPU loop may use. Null on a GPU.
  ThreadPool* threads;
};

}  // namespace headrace
