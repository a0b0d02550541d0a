#pragma once

#include <cstdint>
#include <memory>
#include <mutex>

#include "memory/frame_pool.hpp"

namespace headrace {

/// The memory in which replies wait, at either end. It is allocated for the first reply, since most
/// streams have none. Any thread may call it.
///
/// A reply that finds no room gets a buffer of its own if at most one other is held. A loop that
/// keeps each reply until it has the next can therefore take replies of any size.
class ReplyPool {
 public:
  ReplyPool(MemoryKind kind, std::uint64_t bytes) : kind_(kind), bytes_(bytes) {}

  /// Returns null if there is no room within `timeout`. The memory may outlive the pool. Unless it
  /// is host memory, its GPU must be current.
  std::shared_ptr<std::byte> borrow(std::uint64_t bytes, std::size_t meta_bytes, Duration timeout);
  [[nodiscard]] MemoryKind kind() const { return kind_; }

 private:
  MemoryKind kind_;
  std::uint64_t bytes_;
  std::mutex mutex_;
  /// Each reply holds a copy of this pointer, so its use count says how many there are.
  std::shared_ptr<FramePool> pool_;
};

}  // namespace headrace
