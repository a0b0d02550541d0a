// The launchers of the pattern's kernels. Each returns at once, with the launch's status.
#pragma once

#include <cuda_runtime_api.h>
#include <array>
#include <cstddef>
#include <cstdint>

#include "compute/transform.hpp"
#include "pattern/stamps.hpp"

namespace headrace::cuda {

/// Frames that lie back to back, and whose ids rise in equal steps.
struct FramesToCheck {
  static constexpr std::uint32_t kMax = 4096;

  const std::byte* data;
  std::uint32_t frame_bytes;
  std::uint32_t count;
  std::uint32_t launch;  ///< It is never 0, and differs from that of the previous launch.
  std::uint64_t first_id;
  std::uint64_t id_step;
};

/// The results of all checks so far. They are in device memory, and start as zeros.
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
