// How a stage's CPU loop divides a batch among threads.
#pragma once

#include <cstddef>
#include <functional>

#include "stages/frames.hpp"

namespace headrace {

/// The units from `first` to before `end`, of one frame of the batch.
struct Tile {
  std::size_t frame;
  std::size_t first;
  std::size_t end;
};

/// Cuts each frame that is not vetoed into tiles, and calls `function` for them on several threads.
/// A frame has `units` that can be computed apart, such as rows, and each reads about `unit_bytes`.
///
/// A thread takes the same tile of one frame after another, so that constants for those units stay
/// in its cache.
void for_each_tile(const Frames& frames, std::size_t units, std::size_t unit_bytes,
                   const std::function<void(const Tile&)>& function);

/// Calls `function` on several threads, with the input and the output of each frame that is not
/// vetoed.
void for_each_kept(const Frames& frames, std::size_t from_bytes, std::size_t to_bytes,
                   const std::function<void(const std::byte*, std::byte*)>& function);

}  // namespace headrace
