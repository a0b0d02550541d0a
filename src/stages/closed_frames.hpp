#pragma once

#include <cstdint>
#include <string>
#include <utility>
#include <vector>

#include "headrace/types.hpp"

namespace headrace {

/// The descriptions of the frames of one batch.
struct ClosedFrames {
  /// Moves one of the other's frames to the end.
  void take(ClosedFrames& other, std::size_t index) {
    if (!other.meta.empty()) {
      meta.resize(frames.size());
      meta.push_back(std::move(other.meta[index]));
    } else if (!meta.empty()) {
      meta.emplace_back();
    }
    frames.push_back(std::move(other.frames[index]));
    lost_before.push_back(other.lost_before[index]);
  }
  /// Moves `count` frames out, from `first` on. If that is all of them, it leaves none.
  ClosedFrames extract(std::size_t first, std::size_t count) {
    if (count == frames.size()) return std::exchange(*this, {});
    ClosedFrames part;
    part.frames.reserve(count);
    part.lost_before.reserve(count);
    for (std::size_t index = first; index < first + count; ++index) part.take(*this, index);
    return part;
  }
  /// Drops the frames whose keep flag is 0, and returns the indices that the others had.
  std::vector<std::uint32_t> keep(const std::uint32_t* flags) {
    std::vector<std::uint32_t> indices;
    indices.reserve(frames.size());
    for (std::uint32_t index = 0; index < frames.size(); ++index) {
      if (flags == nullptr || flags[index] != 0) indices.push_back(index);
    }
    if (indices.size() == frames.size()) return indices;
    ClosedFrames all = std::exchange(*this, {});
    for (const std::uint32_t index : indices) take(all, index);
    return indices;
  }

  std::vector<FrameInfo> frames;
  /// For each frame, how many the stream had lost before it.
  std::vector<std::uint64_t> lost_before;
  /// No text at all, or one for each frame.
  std::vector<std::string> meta{};
};

}  // namespace headrace
