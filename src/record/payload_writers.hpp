#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <mutex>
#include <optional>
#include <span>
#include <vector>

#include "core/guarded.hpp"
#include "core/thread_pool.hpp"
#include "memory/buffer.hpp"

namespace headrace {

/// Bytes that go to a place in a file, which is already long enough for them.
struct PayloadCopy {
  int file;
  std::uint64_t offset;
  const std::byte* from;
  std::uint64_t bytes;
};

/// The threads that copy frames into files. They know nothing of formats, and hold no library's
/// lock. Several recordings may use them at once.
class PayloadWriters {
 public:
  /// The threads start with the first large write.
  explicit PayloadWriters(unsigned threads) : count_(threads) {}

  [[nodiscard]] unsigned size() const { return count_; }
  /// Makes the copies, and calls `meanwhile` on one of the threads. The copies of one file must be
  /// neighbours in the list, in rising order. Returns 0, or the errno of a write that failed.
  int write(std::span<const PayloadCopy> copies, MemoryKind memory,
            const std::function<void()>& meanwhile);

 private:
  class Job;

  unsigned count_;
  std::once_flag started_;
  std::optional<ThreadPool> threads_;
  /// Pinned buffers that frames in device memory pass through. They are kept because pinning takes
  /// longer than a short acquisition.
  Guarded<std::vector<Buffer>> staging_;
};

}  // namespace headrace
