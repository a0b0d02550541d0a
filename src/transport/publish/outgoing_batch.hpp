#pragma once

#include <future>
#include <memory>
#include <optional>
#include <vector>

#include "memory/frame_pool.hpp"
#include "transport/ucx/ucx.hpp"

namespace headrace {

/// One frame's bytes in the producer's own buffers.
struct UserBuffers {
  struct Piece {
    std::uint64_t offset;  ///< From the start of the frame.
    Bytes bytes;
    ucx::Registration registration;
  };

  UserBuffers() = default;
  UserBuffers(UserBuffers&&) = delete;
  ~UserBuffers() {
    // The registrations go first, since the producer may free the memory as soon as it is notified.
    pieces.clear();
    returned.set_value();
  }

  std::vector<Piece> pieces;
  std::promise<void> returned;
};

/// The frames of one call to publish, on their way through the hub.
struct OutgoingBatch {
  SharedBatch batch;
  /// If this is set, the batch is one frame whose bytes are here instead of in the pool.
  std::shared_ptr<const UserBuffers> lent;
  /// Where the batch ends in the stream, roughly in bytes. It rises with each batch.
  std::uint64_t position = 0;

  [[nodiscard]] std::size_t frames() const { return batch->frames.size(); }
  /// The size of the first frame.
  [[nodiscard]] std::uint64_t frame_bytes() const { return batch->frames.front().size; }
  /// Copies the `user_buffers` into the pool. Returns nothing if the pool has no room now.
  [[nodiscard]] std::optional<OutgoingBatch> copied_into(FramePool& pool) const;
};

}  // namespace headrace
