#pragma once

#include <cstdint>
#include <memory>
#include <span>

#include "compute/transform.hpp"
#include "pattern/pattern.hpp"

struct CUstream_st;

namespace headrace {

struct Invalid {
  std::uint64_t frames = 0;
  std::uint64_t example_id = 0;
};

/// Compares complete frames with the pattern on the current GPU.
class GpuChecker {
 public:
  virtual ~GpuChecker() = default;

  /// Queues the check on `stream()`.
  virtual void check(const std::byte* data, std::span<const FrameInfo> frames) = 0;
  /// Waits for the checks queued so far.
  virtual Invalid invalid() = 0;
  [[nodiscard]] virtual CUstream_st* stream() const = 0;
};

std::unique_ptr<GpuChecker> make_gpu_checker(const Pattern& pattern, const Transform& transform,
                                             std::uint32_t frame_bytes);

}  // namespace headrace
