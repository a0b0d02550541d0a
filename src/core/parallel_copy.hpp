#pragma once

#include <atomic>
#include <mutex>
#include <optional>

#include "core/bytes.hpp"
#include "core/clock.hpp"
#include "core/thread_pool.hpp"

namespace headrace {

/// Copies host memory that other cores use too. One core is slow at that, as it waits to take each
/// cache line from them. A large copy is therefore spread over up to four threads, which start with
/// the first. With too few cores for that, it is written straight to main memory. Any thread may
/// call it.
class ParallelCopy {
 public:
  void copy(std::byte* to, Bytes from);

 private:
  void start_threads();

  std::atomic<Time> last_end_{Time()};
  std::once_flag started_;
  std::optional<ThreadPool> threads_;
};

}  // namespace headrace
