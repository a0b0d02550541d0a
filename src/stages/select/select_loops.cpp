#include <algorithm>
#include <span>
#include <utility>

#include "stages/frame_loops.hpp"
#include "stages/select/selection.hpp"

// Highway compiles this file once for each instruction set, and the compiler vectorises the loops.
// They are limited by memory bandwidth, so AVX2 and the baseline are enough.
#define HWY_DISABLED_TARGETS (~(HWY_AVX2 | HWY_BASELINE_TARGETS))
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "stages/select/select_loops.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace headrace::cpu::HWY_NAMESPACE {

/// Returns how many of a frame's elements from `first` to before `end` pass.
HWY_NOINLINE HWY_FLATTEN std::uint32_t count_range(const Selection& selection,
                                                   const std::byte* from, std::size_t first,
                                                   std::size_t end) {
  std::uint32_t found = 0;
  with_type(selection.dtype, [&]<typename T>(T) HWY_ATTR {
    const auto passes = selection.test<T>();
    const auto* const values = reinterpret_cast<const T*>(from);
    for (std::size_t i = first; i < end; ++i) found += passes(values[i]) ? 1 : 0;
  });
  return found;
}

}  // namespace headrace::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace headrace::cpu {

HWY_EXPORT(count_range);

namespace {

/// Calls `function` with the frame and the index of each of the selection's tiles.
template <typename Function>
void for_each_counted_tile(const Selection& selection, const Frames& frames, Function function) {
  const std::size_t bytes =
      std::min(selection.elements, Selection::kTile) * size_of(selection.dtype);
  for_each_tile(frames, selection.tiles(), bytes, [&](const Tile& some) {
    for (std::size_t tile = some.first; tile < some.end; ++tile) function(some.frame, tile);
  });
}

/// Writes `left` passing values from `first` on, with their indices. Counting is vectorised and
/// this is not, so it counts first, to skip the stretches in which nothing passes.
template <typename T>
void gather_values(const Selection& selection, const std::byte* from, std::size_t first,
                   std::uint32_t left, std::uint32_t* indices, T* values) {
  constexpr std::size_t kStretch = 128;
  const auto passes = selection.test<T>();
  for (; left > 0; first += kStretch) {
    const std::size_t end = std::min<std::size_t>(first + kStretch, selection.elements);
    const std::uint32_t found = HWY_DYNAMIC_DISPATCH(count_range)(selection, from, first, end);
    // A value that fails is overwritten by the next, which saves an unpredictable branch.
    for (std::size_t i = first, next = 0; next < found; ++i) {
      const T value = reinterpret_cast<const T*>(from)[i];
      indices[next] = static_cast<std::uint32_t>(i);
      values[next] = value;
      next += passes(value) ? 1 : 0;
    }
    indices += found;
    values += found;
    left -= found;
  }
}

}  // namespace

void count(const Selection& selection, std::uint32_t min_count, const Frames& frames,
           const Counts& counts) {
  const std::size_t bytes = selection.elements * size_of(selection.dtype);
  const std::size_t tiles = selection.tiles();
  for_each_counted_tile(selection, frames, [&](std::size_t frame, std::size_t tile) {
    const std::size_t first = tile * Selection::kTile;
    counts.before_tile[frame * tiles + tile] = HWY_DYNAMIC_DISPATCH(count_range)(
        selection, frames.from + frame * bytes, first,
        std::min<std::size_t>(first + Selection::kTile, selection.elements));
  });
  for (std::size_t frame = 0; frame < frames.count; ++frame) {
    if (frames.keep[frame] == 0) continue;
    std::uint32_t total = 0;
    for (std::uint32_t& entry : std::span(counts.before_tile + frame * tiles, tiles))
      total += std::exchange(entry, total);
    counts.totals[frame] = total;
    if (total < min_count) frames.keep[frame] = 0;
  }
}

void gather(const Selection& selection, const SparseLayout& layout, const Frames& frames,
            const Counts& counts) {
  const std::size_t bytes = selection.elements * size_of(selection.dtype);
  const std::size_t tiles = selection.tiles();
  for_each_counted_tile(selection, frames, [&](std::size_t frame, std::size_t tile) {
    const std::uint32_t* const before = counts.before_tile + frame * tiles + tile;
    const std::uint32_t after = tile + 1 < tiles ? before[1] : counts.totals[frame];
    std::byte* const to = frames.to + frame * layout.bytes;
    with_type(selection.dtype, [&]<typename T>(T) {
      gather_values(selection, frames.from + frame * bytes, tile * Selection::kTile,
                    after - *before, reinterpret_cast<std::uint32_t*>(to) + *before,
                    reinterpret_cast<T*>(to + layout.values_at) + *before);
    });
  });
}

}  // namespace headrace::cpu
#endif
