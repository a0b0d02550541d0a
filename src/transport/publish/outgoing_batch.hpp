#pragma once

#include <cstdint>
#include <memory>
#include <optional>

#include "memory/frame_pool.hpp"
#include "transport/publish/event_log.hpp"

namespace headrace {

class Request;
struct UserBuffers;

/// What the missing ranges of frames are to read as.
enum class Blank : std::uint8_t { zero, nan };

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
  /// It is set until the missing ranges have been overwritten.
  std::optional<Blank> blank;
  /// The restart count that a stream's first frames bring along, which no consumer has witnessed.
  std::uint32_t restarts_before_stream = 0;
  /// Where the batch lies among the events. The hub sets it.
  EventPosition among_events{};

  [[nodiscard]] std::size_t frames() const { return batch->frames.size(); }
  /// The size of the first frame.
  [[nodiscard]] std::uint64_t frame_bytes() const { return batch->frames.front().size; }
  /// Copies the `user_buffers` into the pool. Returns nothing if the pool has no room now.
  [[nodiscard]] std::optional<OutgoingBatch> copied_into(FramePool& pool) const;
};

}  // namespace headrace
