// Launchers. Each returns at once, with the launch's status.
#pragma once

#include <cuda_runtime_api.h>

#include <array>
#include <cstddef>
#include <cstdint>
#include <span>

#include "compute/transform.hpp"
#include "memory/gather.hpp"
#include "pattern/stamps.hpp"

namespace headrace::cuda {

/// Lists of these lie in pinned memory, where the kernels read them.
using Move = Copy;

/// Any alignment. It may read the aligned 16 bytes around each end of a source.
cudaError_t place(std::span<const Move> moves, std::size_t mean_size, cudaStream_t stream);
/// Sources are aligned to 16 bytes, destinations to an element, and all sizes are `frame_bytes`.
cudaError_t finish(std::span<const Move> moves, std::uint32_t frame_bytes,
                   const Transform& transform, cudaStream_t stream);
cudaError_t zero(std::span<const Move> moves, cudaStream_t stream);

/// Frames that lie back to back, few enough to travel as a kernel's argument.
struct FramesToCheck {
  static constexpr std::uint32_t kMax = 128;

  const std::byte* data;
  std::uint32_t frame_bytes;
  std::uint32_t count;
  std::uint32_t launch;  ///< Differs from the launch before, and from 0.
  std::array<std::uint64_t, kMax> ids;
};

/// In device memory, starting as zeros.
struct Findings {
  unsigned long long invalid;  // The type that atomicAdd takes.
  std::uint64_t first_invalid_id;
  std::array<std::uint32_t, FramesToCheck::kMax> last_failed_launch;
};

cudaError_t check_pattern(const FramesToCheck& frames, const Pattern& pattern,
                          const Transform& transform, Findings* findings, cudaStream_t stream);

cudaError_t write_stamps(const StampedFrames& frames, std::byte* data, cudaStream_t stream);
cudaError_t check_stamps(const StampedFrames& frames, const std::byte* data, std::uint32_t* faults,
                         cudaStream_t stream);

}  // namespace headrace::cuda
