#pragma once

#include <cstdint>
#include <span>
#include <string>

#include "headrace/types.hpp"

namespace headrace {

/// All that a recording keeps of some frames, apart from their bytes.
struct RecordedBatch {
  const StreamInfo& stream;
  std::span<const FrameInfo> frames;
  /// For each frame, how many were lost between the relay's previous frame and this one.
  std::span<const std::uint64_t> gaps;
  /// No text at all, one that the frames share, or one for each.
  std::span<const std::string> meta;
  /// The index of the relay that sent them.
  std::size_t relay = 0;

  [[nodiscard]] RecordedBatch part(std::size_t first, std::size_t count) const {
    return {stream, frames.subspan(first, count), gaps.subspan(first, count),
            meta.size() > 1 ? meta.subspan(first, count) : meta, relay};
  }
};

/// A batch, and where its frames lie.
struct BatchToRecord {
  const std::byte* data;
  RecordedBatch batch;
};

}  // namespace headrace
