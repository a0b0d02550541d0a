#pragma once

#include <cstdint>
#include <memory>
#include <mutex>
#include <optional>
#include <vector>

#include "core/doorbell.hpp"
#include "core/extents.hpp"
#include "memory/buffer.hpp"

namespace headrace {

/// The memory of finished frames, lent out in stretches. Any thread may return one.
class FramePool {
 public:
  class Lease {
   public:
    Lease(Lease&& other) noexcept;
    Lease& operator=(Lease&&) = delete;
    ~Lease() { shrink(0); }

    [[nodiscard]] std::byte* data() const { return pool_->buffer_.data() + range_.offset; }
    [[nodiscard]] ByteRange range() const { return range_; }
    /// Returns all but the first `bytes`.
    void shrink(std::uint64_t bytes);

   private:
    friend class FramePool;
    Lease(FramePool& pool, ByteRange range) : pool_(&pool), range_(range) {}

    FramePool* pool_;
    ByteRange range_;
  };

  explicit FramePool(Buffer buffer) : buffer_(std::move(buffer)), free_(buffer_.size()) {}

  /// Room for up to `frames` frames, or nothing if there is none for one. The pool must outlive it.
  std::optional<Lease> borrow(std::uint64_t frames, std::uint64_t frame_bytes);
  /// Sleeps until a lease returns. One thread at a time.
  void wait(Duration timeout) { returned_.wait(timeout); }

  [[nodiscard]] const Buffer& buffer() const { return buffer_; }
  [[nodiscard]] std::uint64_t free_bytes() const;

 private:
  Buffer buffer_;
  mutable std::mutex mutex_;
  Extents free_;
  Doorbell returned_;
};

/// Finished frames, back to back. Outputs share one; the last to let go returns its memory.
struct FrameBatch {
  FramePool::Lease memory;
  std::vector<FrameInfo> frames;
  /// For each frame, how many the stream had lost before it.
  std::vector<std::uint64_t> lost_before;
};

using SharedBatch = std::shared_ptr<const FrameBatch>;

/// What an output does with frames that it cannot pass on yet.
enum class WhenFull : std::uint8_t { drop, wait };

/// An output that drops may keep this much of the pool waiting, which leaves room for the others.
inline std::uint64_t backlog_limit(const FramePool& pool) { return pool.buffer().size() / 3; }

}  // namespace headrace
