#pragma once

#include <condition_variable>
#include <memory>
#include <mutex>
#include <vector>

#include "core/clock.hpp"
#include "core/units.hpp"
#include "memory/buffer.hpp"

namespace headrace {

/// Equal buffers that pass between threads. Each is free again when its last handle has gone, which
/// must be before this object goes.
class SharedBuffers {
 public:
  using Handle = std::shared_ptr<std::byte>;

  SharedBuffers(MemoryKind kind, std::size_t bytes, std::size_t count)
      : memory_(kind, count * round_up<std::size_t>(bytes, 256)) {
    for (std::size_t index = 0; index < count; ++index)
      free_.push_back(memory_.data() + index * (memory_.size() / count));
  }

  /// Returns null if none is free within `timeout`.
  Handle take(Duration timeout = {}) {
    std::unique_lock lock(mutex_);
    if (timeout > Duration::zero()) freed_.wait_for(lock, timeout, [&] { return !free_.empty(); });
    if (free_.empty()) return nullptr;
    std::byte* const buffer = free_.back();
    free_.pop_back();
    lock.unlock();
    return {buffer, [this](std::byte* unused) {
              const std::scoped_lock freeing(mutex_);
              free_.push_back(unused);
              freed_.notify_one();
            }};
  }

 private:
  Buffer memory_;
  std::mutex mutex_;
  std::condition_variable freed_;
  std::vector<std::byte*> free_;  // The last is the likeliest to be in a cache.
};

}  // namespace headrace
