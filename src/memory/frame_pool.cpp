#include "memory/frame_pool.hpp"

#include <utility>

namespace headrace {

FramePool::Lease::Lease(Lease&& other) noexcept
    : pool_(other.pool_), range_(std::exchange(other.range_, {})) {}

void FramePool::Lease::shrink(std::uint64_t bytes) {
  if (bytes >= range_.size) return;
  {
    const std::scoped_lock lock(pool_->mutex_);
    pool_->free_.give_back({range_.offset + bytes, range_.size - bytes});
  }
  range_.size = bytes;
  pool_->returned_.ring();
}

std::optional<FramePool::Lease> FramePool::borrow(std::uint64_t frames, std::uint64_t frame_bytes) {
  const std::scoped_lock lock(mutex_);
  ByteRange range = free_.find(frames * frame_bytes);
  range.size -= range.size % frame_bytes;
  if (range.size == 0) return std::nullopt;
  free_.take(range);
  return Lease(*this, range);
}

std::uint64_t FramePool::free_bytes() const {
  const std::scoped_lock lock(mutex_);
  return free_.free_bytes();
}

}  // namespace headrace
