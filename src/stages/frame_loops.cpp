#include "stages/frame_loops.hpp"

#include <algorithm>

#include "core/thread_pool.hpp"
#include "core/units.hpp"

namespace headrace {

void for_each_tile(const Frames& frames, std::size_t units, std::size_t unit_bytes,
                   const std::function<void(const Tile&)>& function) {
  // Jungfrau's constants for this much input are 192 KiB, which fit in a second-level cache.
  constexpr std::size_t kTileBytes = 16 * kKiB;
  const std::size_t per_tile = divide_up(kTileBytes, unit_bytes);
  const auto run = [&](std::size_t index, std::size_t end) {
    for (; index < end; ++index) {
      const std::size_t frame = index % frames.count;
      const std::size_t first = index / frames.count * per_tile;
      if (frames.keep[frame] != 0) function({frame, first, std::min(first + per_tile, units)});
    }
  };
  frames.threads->parallel_ranges(frames.count * divide_up(units, per_tile),
                                  frames.count * units * unit_bytes, run);
}

void for_each_kept(const Frames& frames, std::size_t from_bytes, std::size_t to_bytes,
                   const std::function<void(const std::byte*, std::byte*)>& function) {
  for_each_tile(frames, 1, from_bytes, [&](const Tile& tile) {
    function(frames.from + tile.frame * from_bytes, frames.to + tile.frame * to_bytes);
  });
}

}  // namespace headrace
