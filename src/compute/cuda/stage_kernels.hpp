// Launchers of what Processor describes. Each returns at once, with the launch's status.
#pragma once

#include <cuda_runtime_api.h>

#include <span>

#include "compute/processor.hpp"

namespace headrace::cuda {

/// Lists travel as a kernel's argument, so they need no memory that outlives the call.
inline constexpr std::size_t kLongestList = 128;

cudaError_t copy(std::span<const Copy> copies, cudaStream_t stream);
cudaError_t fill(std::span<const Stretch> stretches, std::uint64_t bits, std::size_t width,
                 cudaStream_t stream);

cudaError_t map(const PixelMap& map, const Frames& frames, cudaStream_t stream);
cudaError_t normalize(const Planes& planes, const Frames& frames, cudaStream_t stream);
cudaError_t crop(const Box& box, const Frames& frames, cudaStream_t stream);
cudaError_t bin(const Binning& binning, const Frames& frames, cudaStream_t stream);
cudaError_t count(const Selection& selection, std::uint32_t least, const Frames& frames,
                  const Counts& counts, cudaStream_t stream);
cudaError_t gather(const Selection& selection, const SparseLayout& room, const Frames& frames,
                   const Counts& counts, cudaStream_t stream);

/// Writes the segments back to back, as float32 and times the window.
cudaError_t cut_segments(const Segments& segments, const float* window, const Frames& frames,
                         float* cut, cudaStream_t stream);
/// From the transformed segments, which are pairs of float32.
cudaError_t average_power(const Segments& segments, const float* transformed, const Frames& frames,
                          cudaStream_t stream);

}  // namespace headrace::cuda
