// The launchers of the back end's and the processor's kernels. Each returns at once, with the
// launch's status.
#pragma once

#include <cuda_runtime_api.h>

#include <cstddef>
#include <cstdint>
#include <span>

#include "compute/transform.hpp"
#include "memory/gather.hpp"

namespace headrace::cuda {

/// Lists of these lie in pinned memory, where the kernels read them.
using Move = Copy;

/// Sources and destinations may have any alignment. The kernel may read the aligned 16 bytes around
/// each end of a source.
cudaError_t place(std::span<const Move> moves, std::size_t mean_size, cudaStream_t stream);
/// Sources are aligned to 16 bytes, destinations to an element, and all sizes are `frame_bytes`.
cudaError_t finish(std::span<const Move> moves, std::uint32_t mean_size, const Transform& transform,
                   cudaStream_t stream);
cudaError_t zero(std::span<const Move> moves, cudaStream_t stream);

/// `copy` and `fill` pass their lists as kernel arguments, so the lists need not outlive the call.
inline constexpr std::size_t kMaxListEntries = 128;

cudaError_t copy(std::span<const Copy> copies, cudaStream_t stream);
cudaError_t fill(std::span<const std::span<std::byte>> ranges, std::uint64_t bits,
                 std::size_t width, cudaStream_t stream);

}  // namespace headrace::cuda
