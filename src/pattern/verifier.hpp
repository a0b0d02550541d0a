#pragma once

#include <memory>
#include <span>
#include <vector>

#include "pattern/cycle.hpp"
#include "pattern/gpu_checker.hpp"

namespace headrace {

/// Throws InputError if the stream has no test pattern, or one that this version does not know.
Pattern announced_pattern(const StreamInfo& stream);

/// Checks frames against the test pattern, as the relay's Transform should have left it.
///
/// It compares every byte but the words that hold header fields, and expects zeros in missing
/// ranges. On a GPU, complete frames are checked by a kernel without waiting; incomplete ones are
/// checked on the CPU.
class Verifier {
 public:
  /// Frames in `pinned` or `device` memory are checked on the current GPU. Throws InputError if a
  /// wrong packet could pass the check.
  Verifier(const Pattern& pattern, const Transform& transform, std::size_t frame_bytes,
           MemoryKind memory);

  /// On a GPU, the frames must stay until `stream()` has done its work.
  void check(const std::byte* data, std::span<const FrameInfo> frames);
  /// Null on the CPU.
  [[nodiscard]] CUstream_st* stream() const { return gpu_ ? gpu_->stream() : nullptr; }
  Invalid invalid();

 private:
  void refuse_if_unverifiable() const;
  void check_on_cpu(const std::byte* data, const FrameInfo& frame);
  [[nodiscard]] bool matches(const std::byte* data, Pattern::Frame frame, std::uint32_t begin,
                             std::uint32_t end) const;

  Pattern pattern_;
  Transform transform_;
  std::uint32_t frame_bytes_;
  MemoryKind memory_;
  Cycle expected_;
  std::unique_ptr<GpuChecker> gpu_;
  std::vector<std::byte> fetched_;
  Invalid invalid_;
};

}  // namespace headrace
