#pragma once

#include <cstdint>
#include <mutex>
#include <optional>

#include "core/bytes.hpp"
#include "core/thread_pool.hpp"

namespace headrace {

/// Copies host memory, and spreads a large copy over up to four threads, because one core moves
/// only about 10 GB/s that are not in its own cache. The threads start with the first such copy.
/// Any thread may call it.
class ParallelCopy {
 public:
  enum class Stores : std::uint8_t {
    cached,
    /// For memory that other cores have read. A thread that makes a large copy alone writes
    /// straight to main memory, and so need not wait to take each cache line from those cores.
    /// Several threads overlap those waits, and leave the bytes in the caches, where they are
    /// faster to read.
    streaming,
  };

  void copy(std::byte* to, Bytes from, Stores stores);

 private:
  void start_threads();

  std::once_flag started_;
  std::optional<ThreadPool> threads_;
};

}  // namespace headrace
