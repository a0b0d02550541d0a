#pragma once

#include <array>
#include <atomic>
#include <condition_variable>
#include <cstddef>
#include <deque>
#include <functional>
#include <mutex>
#include <string>

#include "core/thread.hpp"

namespace headrace {

/// Runs parallel loops. The calling thread works on its own loop, and idle helper threads join in,
/// so a loop never waits for a helper to wake. Several threads may run loops at once.
///
/// A helper spins for 50 µs after its last piece of work, and then sleeps. If the caller polls, so
/// does each helper that its loops have needed, for a second.
class ThreadPool {
 public:
  /// The arguments are the index and the worker. No two calls that overlap in time have the same
  /// worker, which is below both `size()` and the loop's count, so it can select scratch memory.
  using Body = std::function<void(std::size_t, unsigned)>;
  /// The arguments are the first index, and one more than the last.
  using RangeBody = std::function<void(std::size_t, std::size_t)>;

  /// Starts `threads` - 1 helpers with that name. Throws Error if one cannot start.
  ThreadPool(const std::string& name, unsigned threads);
  ThreadPool(ThreadPool&&) = delete;
  ~ThreadPool() { stop(); }

  /// The most threads that work on one loop, the caller included.
  [[nodiscard]] unsigned size() const { return size_; }

  /// Calls `body` for each index below `count`, in any order, and returns when all calls have. If a
  /// call throws, the indices that have not begun are skipped, and this throws the first exception.
  void parallel_for(std::size_t count, const Body& body);
  /// The same for `count` items that together hold `bytes`. It groups them into ranges that are
  /// large enough to be worth passing to another core.
  void parallel_ranges(std::size_t count, std::size_t bytes, const RangeBody& body);

 private:
  class Loop;
  /// Where a caller offers its loop to the helpers.
  struct alignas(64) Offer {
    std::atomic<bool> taken{false};
    std::atomic<Loop*> loop{nullptr};
    /// A helper counts itself here before it reads `loop`, which keeps that loop alive.
    std::atomic<unsigned> visitors{0};
  };

  Offer* take_offer();
  void wake(std::size_t wanted);
  /// Returns whether it found any work.
  bool help();
  void serve();
  void stop();

  unsigned size_;
  std::array<Offer, 4> offers_;
  std::mutex mutex_;
  std::condition_variable offered_;
  std::atomic<unsigned> sleepers_{0};
  std::atomic<bool> stopping_{false};
  std::atomic<bool> caller_polls_{false};
  std::deque<NamedThread> helpers_;
};

}  // namespace headrace
