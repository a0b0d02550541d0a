#pragma once

#include <condition_variable>
#include <cstdint>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "core/clock.hpp"
#include "core/extents.hpp"
#include "memory/buffer.hpp"

namespace headrace {

/// Which free range of a pool is leased next.
enum class Reuse : std::uint8_t {
  /// A lightly used pool then stays in the caches.
  lowest,
  /// The one after the last such lease, so that a range has left the caches before it is used
  /// again.
  /// This spares the top quarter of the pool, which thus stays in one piece for large leases.
  in_turn,
};

/// The memory for finished frames, which is leased in contiguous ranges. Any thread may borrow or
/// return a range. docs/design/buffer-lifetime.md describes who holds the leases.
class FramePool {
 public:
  /// A byte is free again when the last lease that covers it has gone.
  class Lease {
   public:
    Lease(Lease&& other) noexcept;
    Lease& operator=(Lease&&) = delete;
    ~Lease() { shrink(0); }

    [[nodiscard]] std::byte* data() const { return pool_->buffer_.data() + range_.offset; }
    [[nodiscard]] ByteRange range() const { return range_; }
    /// Returns all but the first `bytes` to the pool.
    void shrink(std::uint64_t bytes);
    /// Makes a second lease on a part of this one, so that a reader of one frame keeps only that
    /// frame.
    [[nodiscard]] Lease share(ByteRange part) const;

   private:
    friend class FramePool;
    Lease(FramePool& pool, ByteRange range) : pool_(&pool), range_(range) {}

    FramePool* pool_;
    ByteRange range_;
  };

  explicit FramePool(Buffer buffer) : buffer_(std::move(buffer)), free_(buffer_.size()) {}

  /// Leases contiguous room for up to `frames` frames. Returns nothing if there is no room for even
  /// one within `timeout`. The pool must outlive the lease.
  std::optional<Lease> borrow(std::uint64_t frames, std::uint64_t frame_bytes,
                              Duration timeout = {}, Reuse reuse = Reuse::lowest);

  [[nodiscard]] const Buffer& buffer() const { return buffer_; }
  [[nodiscard]] std::uint64_t free_bytes() const;

  // These are the most that each kind of holder may keep. They add up to less than the whole pool,
  // so that slow consumers cannot stall a stream that has WhenFull::drop.
  [[nodiscard]] std::uint64_t in_place_limit() const { return buffer_.size() / 2; }
  /// This limit applies twice: to all groups' backlogs together, and to the relay's file.
  [[nodiscard]] std::uint64_t backlog_limit() const { return buffer_.size() / 6; }
  [[nodiscard]] std::uint64_t copying_limit() const { return buffer_.size() / 12; }

 private:
  ByteRange find_in_turn(std::uint64_t bytes);
  void add_leases(ByteRange range, int change);

  Buffer buffer_;
  mutable std::mutex mutex_;
  std::condition_variable returned_;
  Extents free_;
  /// Where `Reuse::in_turn` goes on.
  std::uint64_t next_in_turn_ = 0;
  /// Maps an offset to the number of leases that cover the bytes from there to the next offset.
  std::map<std::uint64_t, int> leases_{{0, 0}};
};

using SharedLease = std::shared_ptr<const FramePool::Lease>;

/// Finished frames that lie back to back in the pool. All outlets share the same batch.
struct FrameBatch {
  FramePool::Lease memory;
  std::vector<FrameInfo> frames;
  /// For each frame, how many the stream had lost before it.
  std::vector<std::uint64_t> lost_before;
  /// The frames' meta: no text at all, one that they share, or one for each.
  std::vector<std::string> meta{};
};

using SharedBatch = std::shared_ptr<const FrameBatch>;

}  // namespace headrace
