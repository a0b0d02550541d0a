#pragma once

#include <vector>

#include "layout/layout.hpp"

namespace headrace {

struct VdifStream {
  /// The threads that share a frame, in its order. If it is empty, the stream has only one.
  std::vector<std::uint32_t> threads;
  std::uint32_t frames_per_second = 1;
  bool vtp = false;
};

/// Throws InputError if the threads cannot share the frame equally.
LayoutSpec vdif_layout(std::uint32_t frame_bytes, const VdifStream& stream);

}  // namespace headrace
