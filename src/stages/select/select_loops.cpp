#include <algorithm>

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

/// Returns the total, and notes how many values pass before each tile.
HWY_FLATTEN std::uint32_t count_frame(const Selection& selection, const std::byte* from,
                                      std::uint32_t* before_tile) {
  std::uint32_t total = 0;
  with_type(selection.dtype, [&]<typename T>(T) HWY_ATTR {
    const auto passes = selection.test<T>();
    const auto* const values = reinterpret_cast<const T*>(from);
    for (std::size_t first = 0; first < selection.elements; first += Selection::kTile) {
      *before_tile++ = total;
      const std::size_t end = std::min<std::size_t>(first + Selection::kTile, selection.elements);
      std::uint32_t found = 0;
      for (std::size_t i = first; i < end; ++i) found += passes(values[i]) ? 1 : 0;
      total += found;
    }
  });
  return total;
}

}  // namespace headrace::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace headrace::cpu {

HWY_EXPORT(count_frame);

void count(const Selection& selection, std::uint32_t min_count, const Frames& frames,
           const Counts& counts) {
  const std::size_t bytes = selection.elements * size_of(selection.dtype);
  for (std::size_t i = 0; i < frames.count; ++i) {
    if (frames.keep[i] == 0) continue;
    counts.totals[i] = HWY_DYNAMIC_DISPATCH(count_frame)(
        selection, frames.from + i * bytes, counts.before_tile + i * selection.tiles());
    if (counts.totals[i] < min_count) frames.keep[i] = 0;
  }
}

void gather(const Selection& selection, const SparseLayout& layout, const Frames& frames,
            const Counts& counts) {
  const std::size_t tiles = selection.tiles();
  with_type(selection.dtype, [&]<typename T>(T) {
    const auto passes = selection.test<T>();
    for (std::size_t frame = 0; frame < frames.count; ++frame) {
      if (frames.keep[frame] == 0) continue;
      const T* const all = reinterpret_cast<const T*>(frames.from) + frame * selection.elements;
      auto* const indices = reinterpret_cast<std::uint32_t*>(frames.to + frame * layout.bytes);
      auto* const values =
          reinterpret_cast<T*>(frames.to + frame * layout.bytes + layout.values_at);
      const std::uint32_t* const before = counts.before_tile + frame * tiles;
      for (std::uint32_t tile = 0, next = 0; tile < tiles; ++tile) {
        const std::uint32_t end = tile + 1 < tiles ? before[tile + 1] : counts.totals[frame];
        for (std::uint32_t i = tile * Selection::kTile; next < end; ++i) {
          if (!passes(all[i])) continue;
          indices[next] = i;
          values[next++] = all[i];
        }
      }
    }
  });
}

}  // namespace headrace::cpu
#endif
