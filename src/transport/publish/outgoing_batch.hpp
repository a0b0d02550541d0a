#pragma once

#include <cstdint>
#include <memory>
#include <optional>

#include "memory/frame_pool.hpp"

namespace headrace {

class Request;
struct UserBuffers;

/// The frames of one call to publish, on their way through the hub.
struct OutgoingBatch {
  SharedBatch batch;
  /// If this is set, the batch is one frame whose bytes are here instead of in the pool.
  std::shared_ptr<const UserBuffers> user_buffers;
  /// Where the batch ends in the stream, roughly in bytes. It rises with each batch.
  std::uint64_t position = 0;
  /// The difference between consecutive frames' ids, or kUnevenStep, if the producer has said.
  std::optional<std::uint64_t> id_step;
  /// It is set if the producer awaits a reply to these frames.
  std::shared_ptr<Request> request;

  [[nodiscard]] std::size_t frames() const { return batch->frames.size(); }
  /// The size of the first frame.
  [[nodiscard]] std::uint64_t frame_bytes() const { return batch->frames.front().size; }
  /// Copies the `user_buffers` into the pool. Returns nothing if the pool has no room now.
  [[nodiscard]] std::optional<OutgoingBatch> copied_into(FramePool& pool) const;
};

}  // namespace headrace
