#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <vector>

#include "core/extents.hpp"
#include "core/frame_span.hpp"
#include "memory/frame_pool.hpp"
#include "transport/wire/protocol.hpp"

namespace headrace {

/// The relay's record of one consumer's capacity, and of the batches that the consumer holds.
class Credit {
 public:
  struct Room {
    std::uint64_t frames = 0;
    protocol::Where where = protocol::Where::pool;
    ByteRange buffer_range;  ///< In the receive buffer, if the frames go there.
    bool full = false;       ///< There is no room until the consumer releases a batch.
  };
  struct Released {
    std::uint64_t frames;
    Time spent;
  };

  Credit() = default;
  Credit(const protocol::Grant& grant, const protocol::Terms& terms, bool sizes_vary);

  /// Returns how many of the leading frames of `wanted` the consumer can take as one batch, and
  /// where they go. A `starved` consumer is waiting, with no batch in flight to it.
  ///
  /// The frames held never exceed the capacity in frames. The bytes held exceed the capacity in
  /// bytes, apart from padding, only for the few messages that the Grant allows to be of any size.
  /// A copy into the receive buffer gets one contiguous free range, and the batch is cut short to
  /// fit it. A message that fits no such range gets memory of its own, but only if waiting would
  /// not help. This function changes nothing: `spend` takes the room.
  [[nodiscard]] Room room_for(FrameSpan wanted, bool in_place, bool starved) const;
  [[nodiscard]] bool could_ever_take(std::uint64_t frame_bytes) const {
    return of_any_size_ > 0 || frame_bytes <= bytes_;
  }
  /// Records a batch that is being sent. `pinned` keeps a batch that is read in place from being
  /// reused.
  void spend(std::uint64_t sequence, const Room& room, std::uint64_t bytes,
             std::uint64_t meta_bytes, SharedLease pinned, Time time);
  /// Returns a batch's credit. The result is empty if the consumer does not hold that batch.
  std::optional<Released> release(std::uint64_t sequence);
  /// Stops counting the frames of the batches up to `sequence` as held, and returns their number.
  /// Batches that are read in place stay pinned.
  std::uint64_t confirm(std::uint64_t sequence);
  /// Returns the leases on what the consumer holds in place, without duplicates.
  [[nodiscard]] std::vector<SharedLease> pinned() const;

  [[nodiscard]] bool holds(std::uint64_t sequence) const { return held_.contains(sequence); }
  [[nodiscard]] std::uint64_t frames() const { return frames_; }
  [[nodiscard]] std::uint64_t held_frames() const { return held_frames_; }
  [[nodiscard]] std::uint64_t held_batches() const { return held_.size(); }
  /// The fraction of the capacity that is in use, in frames or in bytes, whichever is higher.
  [[nodiscard]] double load() const;

 private:
  struct Held {
    std::uint64_t frames;
    std::uint64_t bytes;
    std::uint64_t meta_bytes;
    ByteRange buffer_range;
    SharedLease pinned;
    Time spent;
  };

  [[nodiscard]] std::uint64_t padded(std::uint64_t bytes) const;

  std::uint64_t frames_ = 0;
  std::uint64_t bytes_ = 0;
  std::uint64_t of_any_size_ = 0;
  bool own_buffers_ = false;
  bool sizes_vary_ = false;
  Extents receive_buffer_;
  std::map<std::uint64_t, Held> held_;
  std::uint64_t held_frames_ = 0;
  std::uint64_t held_bytes_ = 0;
  std::uint64_t held_meta_bytes_ = 0;
};

}  // namespace headrace
