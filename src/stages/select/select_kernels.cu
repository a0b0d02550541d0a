#include <algorithm>

#include "compute/cuda/copy.cuh"
#include "compute/cuda/scan.cuh"
#include "stages/select/selection.hpp"

namespace headrace::cuda {
namespace {

constexpr std::uint32_t kPerThread = Selection::kTile / kThreads;
static_assert(kPerThread == 8 * sizeof *Counts::passed);

/// Returns a bit for each of the thread's elements, from `first` on, that is set if it passes.
template <typename T>
__device__ std::uint32_t passing(const Selection& selection, const T* frame, std::uint32_t first) {
  const auto passes = selection.test<T>();
  std::uint32_t bits = 0;
  if (reinterpret_cast<std::uintptr_t>(frame) % kVector == 0 &&
      first + kPerThread <= selection.elements) {
    const auto pack = *reinterpret_cast<const Pack<T, kPerThread>*>(frame + first);
#pragma unroll
    for (std::uint32_t i = 0; i < kPerThread; ++i) bits |= passes(pack.lanes[i]) ? 1U << i : 0;
    return bits;
  }
#pragma unroll 4
  for (std::uint32_t i = 0; i < kPerThread; ++i)
    bits |= first + i < selection.elements && passes(frame[first + i]) ? 1U << i : 0;
  return bits;
}

/// Writes each tile's own count into `before_tile`. `veto_kernel` then turns those into prefix
/// sums.
template <typename T>
__global__ void count_kernel(const Selection selection, const Frames frames, const Counts counts) {
  for (std::size_t frame = blockIdx.y; frame < frames.count; frame += gridDim.y) {
    if (frames.keep[frame] == 0) continue;
    const T* const all = reinterpret_cast<const T*>(frames.from) + frame * selection.elements;
    const std::uint32_t bits =
        passing(selection, all, blockIdx.x * Selection::kTile + threadIdx.x * kPerThread);
    const std::uint32_t total = __syncthreads_or(bits != 0) != 0 ? scan(__popc(bits)).total : 0;
    const std::size_t tile = frame * gridDim.x + blockIdx.x;
    if (threadIdx.x == 0) counts.before_tile[tile] = total;
    if (total > 0 && counts.passed != nullptr) counts.passed[tile * kThreads + threadIdx.x] = bits;
  }
}

/// One block for each frame sums its tiles' counts, and clears its keep flag if they are too few.
__global__ void veto_kernel(std::uint32_t tiles, std::uint32_t min_count, std::uint32_t* keep,
                            const Counts counts) {
  if (keep[blockIdx.x] == 0) return;
  std::uint32_t* const before = counts.before_tile + std::size_t{blockIdx.x} * tiles;
  std::uint32_t total = 0;
  for (std::uint32_t first = 0; first < tiles; first += kThreads) {
    const std::uint32_t tile = first + threadIdx.x;
    const Scan found = scan(tile < tiles ? before[tile] : 0);
    if (tile < tiles) before[tile] = total + found.before;
    total += found.total;
  }
  if (threadIdx.x != 0) return;
  counts.totals[blockIdx.x] = total;
  if (total < min_count) keep[blockIdx.x] = 0;
}

template <typename T>
__global__ void gather_kernel(const Selection selection, const SparseLayout layout,
                              const Frames frames, const Counts counts) {
  for (std::size_t frame = blockIdx.y; frame < frames.count; frame += gridDim.y) {
    const std::uint32_t* const before = counts.before_tile + frame * gridDim.x + blockIdx.x;
    const std::uint32_t end = blockIdx.x + 1 < gridDim.x ? before[1] : counts.totals[frame];
    if (frames.keep[frame] == 0 || end == *before) continue;
    const T* const all = reinterpret_cast<const T*>(frames.from) + frame * selection.elements;
    auto* const indices = reinterpret_cast<std::uint32_t*>(frames.to + frame * layout.bytes);
    auto* const values = reinterpret_cast<T*>(frames.to + frame * layout.bytes + layout.values_at);
    const std::uint32_t first = blockIdx.x * Selection::kTile + threadIdx.x * kPerThread;
    std::uint32_t bits = counts.passed[(frame * gridDim.x + blockIdx.x) * kThreads + threadIdx.x];
    for (std::uint32_t next = *before + scan(__popc(bits)).before; bits != 0; bits &= bits - 1) {
      const std::uint32_t index = first + __ffs(static_cast<int>(bits)) - 1;
      indices[next] = index;
      values[next++] = all[index];
    }
  }
}

dim3 tiles_of(const Selection& selection, const Frames& frames) {
  return {selection.tiles(), std::min(frames.count, 0xffffU)};
}

}  // namespace

void count(const Selection& selection, std::uint32_t min_count, const Frames& frames,
           const Counts& counts, cudaStream_t stream) {
  with_type(selection.dtype, [&]<typename T>(T) {
    count_kernel<T>
        <<<tiles_of(selection, frames), kThreads, 0, stream>>>(selection, frames, counts);
  });
  veto_kernel<<<frames.count, kThreads, 0, stream>>>(selection.tiles(), min_count, frames.keep,
                                                     counts);
}

void gather(const Selection& selection, const SparseLayout& layout, const Frames& frames,
            const Counts& counts, cudaStream_t stream) {
  with_type(selection.dtype, [&]<typename T>(T) {
    gather_kernel<T>
        <<<tiles_of(selection, frames), kThreads, 0, stream>>>(selection, layout, frames, counts);
  });
}

}  // namespace headrace::cuda
