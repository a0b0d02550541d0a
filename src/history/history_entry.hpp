// What a history keeps. Its own list and the queues of dumps share the entries.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "core/clock.hpp"
#include "core/stream_event.hpp"
#include "memory/frame_pool.hpp"

namespace headrace {

/// Frames as a dump needs them. All lists but `meta` have an item for each frame.
struct KeptFrames {
  std::vector<FrameInfo> frames;
  /// Their places on the history's time line, which never fall.
  std::vector<Time> times;
  /// How many frames the stream lost just before each.
  std::vector<std::uint64_t> gaps;
  /// No text at all, one that the frames share, or one for each.
  std::vector<std::string> meta;

  /// Appends the packed form of a frame's description, and then that of the frames' meta. These lie
  /// in the history's memory too, so that small frames neither exceed its limit nor allocate.
  static void pack(const FrameInfo& frame, Time time, std::uint64_t gap,
                   std::vector<std::uint64_t>& words);
  static void pack(std::span<const std::string> meta, std::vector<std::uint64_t>& words);
  static KeptFrames unpack(const std::byte* packed, std::size_t count);
};

/// A run of frames, an event, or the place of frames that the history could not keep.
struct HistoryEntry {
  Time first;
  Time last;
  /// The time of the last frame before this entry, if there was one.
  std::optional<Time> previous;
  /// The stages' values just before this entry.
  std::shared_ptr<const std::vector<StageInfo>> stages;
  /// The start of the acquisition that was in progress just before this entry, if one was.
  SharedEvent start{};
  SharedEvent event{};
  /// The frames' bytes, and then their packed descriptions.
  std::optional<FramePool::Lease> memory{};
  std::uint64_t frame_bytes = 0;
  std::uint64_t frames = 0;
  /// For an entry without memory: the frames that the stream lost since the entry before, and those
  /// that the history itself dropped.
  std::uint64_t lost = 0;
  std::uint64_t dropped = 0;
};

using SharedEntry = std::shared_ptr<const HistoryEntry>;

}  // namespace headrace
