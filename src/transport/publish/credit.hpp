#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <vector>

#include "core/extents.hpp"
#include "core/frame_span.hpp"
#include "transport/publish/pool_usage.hpp"
#include "transport/wire/protocol.hpp"

namespace headrace {

/// The relay's account of one consumer: what it may hold, and what it holds.
class Credit {
 public:
  struct Room {
    std::uint64_t frames = 0;
    protocol::Where where = protocol::Where::pool;
    ByteRange receive_buffer;
    bool full = false;  ///< There is none until the consumer gives something back.
  };
  struct Released {
    std::uint64_t frames;
    Time spent;
  };

  Credit() = default;
  Credit(const protocol::Grant& grant, const protocol::Terms& terms, bool sizes_vary);

  /// For the first of `wanted`, in one batch. A `starved` consumer waits with nothing on its way.
  [[nodiscard]] Room room_for(FrameSpan wanted, bool in_place, bool starved) const;
  [[nodiscard]] bool could_ever_take(std::uint64_t frame_bytes) const {
    return of_any_size_ > 0 || frame_bytes <= bytes_;
  }
  /// `pinned` keeps what is read in place.
  void spend(std::uint64_t sequence, const Room& room, std::uint64_t bytes, SharedLease pinned,
             Time time);
  /// Nothing if that batch is not held.
  std::optional<Released> release(std::uint64_t sequence);
  /// Stops counting the frames of the batches up to this one, and returns their number. What is
  /// read in place stays pinned.
  std::uint64_t confirm(std::uint64_t sequence);
  /// What it holds in place, each lease once.
  [[nodiscard]] std::vector<SharedLease> pinned() const;

  [[nodiscard]] std::uint64_t frames() const { return frames_; }
  [[nodiscard]] std::uint64_t held_frames() const { return held_frames_; }
  [[nodiscard]] std::uint64_t held_batches() const { return held_.size(); }
  /// 0 with nothing held, 1 when full.
  [[nodiscard]] double load() const;

 private:
  struct Held {
    std::uint64_t frames;
    std::uint64_t bytes;
    ByteRange receive_buffer;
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
};

}  // namespace headrace
