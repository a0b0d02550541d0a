#include <algorithm>
#include <bit>

#include "compute/cuda/copy.cuh"
#include "stages/crop/box.hpp"

namespace headrace::cuda {
namespace {

/// 2^`lane_bits` threads share each row.
__global__ void crop_kernel(const __grid_constant__ Box box, const Frames frames,
                            std::uint32_t lane_bits) {
  const std::uint32_t thread = blockIdx.x * kThreads + threadIdx.x;
  const std::uint32_t row = thread >> lane_bits;
  if (row >= box.rows) return;
  const std::uint32_t lanes = 1U << lane_bits;
  const std::uint32_t start = box.start_of(row);
  for (std::size_t frame = blockIdx.y; frame < frames.count; frame += gridDim.y) {
    copy_together(frames.from + frame * box.frame_bytes + start,
                  frames.to + (frame * box.rows + row) * box.row_bytes, box.row_bytes,
                  thread & (lanes - 1), lanes);
  }
}

}  // namespace

void crop(const Box& box, const Frames& frames, cudaStream_t stream) {
  const std::uint32_t lane_bits = std::bit_width(box.row_bytes / (4 * kVector));
  const dim3 blocks(blocks_for(std::size_t{box.rows} << lane_bits, kThreads),
                    std::min(frames.count, 0xffffU));
  crop_kernel<<<blocks, kThreads, 0, stream>>>(box, frames, lane_bits);
}

}  // namespace headrace::cuda
