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
    /// A large copy goes straight to main memory. That suits memory which other cores read, as this
    /// core then need not fetch each cache line, or take it from their caches, before it writes it.
    streaming,
  };

  void copy(std::byte* to, Bytes from, Stores stores);

 private:
  std::once_flag started_;
  std::optional<ThreadPool> threads_;
};

}  // namespace headrace
