#include "memory/frame_pool.hpp"

#include <utility>

namespace headrace {

FramePool::Lease::Lease(Lease&& other) noexcept
    : pool_(other.pool_), range_(std::exchange(other.range_, {})) {}

void FramePool::Lease::shrink(std::uint64_t bytes) {
  if (bytes >= range_.size) return;
  const std::scoped_lock lock(pool_->mutex_);
  pool_->add_leases({range_.offset + bytes, range_.size - bytes}, -1);
  range_.size = bytes;
  pool_->returned_.notify_all();
}

FramePool::Lease FramePool::Lease::share(ByteRange part) const {
  part.offset += range_.offset;
  const std::scoped_lock lock(pool_->mutex_);
  pool_->add_leases(part, 1);
  return {*pool_, part};
}

std::optional<FramePool::Lease> FramePool::borrow(std::uint64_t frames, std::uint64_t frame_bytes,
                                                  Duration timeout, Reuse reuse) {
  if (frame_bytes == 0) return Lease(*this, {});
  std::unique_lock lock(mutex_);
  ByteRange range;
  const auto found = [&] {
    range = reuse == Reuse::in_turn ? find_in_turn(frames * frame_bytes) : ByteRange{};
    if (range.size == 0) range = free_.find(frames * frame_bytes);
    range.size -= range.size % frame_bytes;
    return range.size > 0;
  };
  if (!(timeout > Duration::zero() ? returned_.wait_for(lock, timeout, found) : found())) {
    return std::nullopt;
  }
  free_.take(range);
  add_leases(range, 1);
  return Lease(*this, range);
}

ByteRange FramePool::find_in_turn(std::uint64_t bytes) {
  const std::uint64_t end = buffer_.size() / 4 * 3;
  ByteRange range = free_.find_within(next_in_turn_, end, bytes);
  if (range.size == 0) range = free_.find_within(0, end, bytes);
  if (range.size > 0) next_in_turn_ = range.offset + range.size;
  return range;
}

void FramePool::add_leases(ByteRange range, int change) {
  if (range.size == 0) return;
  const auto boundary = [&](std::uint64_t offset) {
    const auto next = leases_.upper_bound(offset);
    return leases_.try_emplace(next, offset, std::prev(next)->second);
  };
  const auto first = boundary(range.offset);
  const auto last = boundary(range.offset + range.size);
  for (auto entry = first; entry != last; ++entry) {
    entry->second += change;
    if (entry->second == 0) {
      free_.give_back({entry->first, std::next(entry)->first - entry->first});
    }
  }
  for (const auto& edge : {last, first}) {
    if (edge != leases_.begin() && std::prev(edge)->second == edge->second) leases_.erase(edge);
  }
}

std::uint64_t FramePool::free_bytes() const {
  const std::scoped_lock lock(mutex_);
  return free_.free_bytes();
}

}  // namespace headrace
