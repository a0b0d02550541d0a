// Makes a published frame's missing ranges read as `FrameInfo::missing` promises.
#pragma once

#include <memory>
#include <optional>
#include <span>

#include "memory/gpu.hpp"
#include "transport/publish/outgoing_batch.hpp"
#include "transport/publish/user_buffers.hpp"

namespace headrace {

/// Overwrites the missing ranges of frames in a pool. Only the hub's thread uses it, as that knows
/// when the producer's kernels have filled a slot.
class Blanker {
 public:
  /// For device memory the work is only queued, and the result tells when it is done.
  std::optional<gpu::Event> blank(const FrameBatch& batch, Blank value, MemoryKind memory);

 private:
  const std::byte* on_device(Blank value);

  Buffer device_blanks_;
  std::shared_ptr<CUstream_st> stream_;
};

/// Makes the `missing` ranges be sent from blank memory, so that the user's own need not change.
void send_blanks_for(UserBuffers& buffers, std::span<const ByteRange> missing, Blank value,
                     const ucx::Context& context);

}  // namespace headrace
