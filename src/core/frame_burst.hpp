#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "core/stream_event.hpp"
#include "headrace/types.hpp"

namespace headrace {

/// Frames that were assembled elsewhere, by another relay or before a recording. They lie back to
/// back, and are only read.
struct FrameBurst {
  /// Keeps the bytes where they are.
  std::shared_ptr<const std::byte> data;
  std::vector<FrameInfo> frames;
  /// For each frame, how many the stream had lost before it.
  std::vector<std::uint64_t> lost_before;
  /// No text at all, or one for each frame.
  std::vector<std::string> meta;
  /// What happened before the first of the frames. A burst that has events may have no frames.
  std::vector<StreamEvent> events{};
};

}  // namespace headrace
