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
    std::uint64_t offset;  ///< In the frame.
    Bytes bytes;
    ucx::Registration registration;
  };

  UserBuffers() = default;
  UserBuffers(UserBuffers&&) = delete;
  ~UserBuffers() {
    pieces.clear();  // The producer may free the memory as soon as it hears.
    returned.set_value();
  }

  std::vector<Piece> pieces;
  std::promise<void> returned;
};

/// What is published in one go.
struct OutgoingBatch {
  SharedBatch batch;
  /// If set, the batch has no bytes of the pool.
  std::shared_ptr<const UserBuffers> lent;
  /// How far into the stream it ends. It rises with each parcel.
  std::uint64_t position = 0;

  [[nodiscard]] std::size_t frames() const { return batch->frames.size(); }
  /// Of the first, which in one that is lent is the only one.
  [[nodiscard]] std::uint64_t frame_bytes() const { return batch->frames.front().size; }
  /// Of one that is lent. Nothing if the pool has no room now.
  [[nodiscard]] std::optional<OutgoingBatch> copied_into(FramePool& pool) const;
};

}  // namespace headrace
