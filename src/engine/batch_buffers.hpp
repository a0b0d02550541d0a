#pragma once

#include <deque>
#include <vector>

#include "compute/processor.hpp"
#include "core/clock.hpp"

namespace headrace {

/// Equal buffers in the processor's memory, which each hold one batch. With several, the back end
/// can fill one while the stages still read others.
class BatchBuffers {
 public:
  /// Makes as many as the processor can use and `budget` bytes allow, but at least two unless the
  /// processor is synchronous.
  BatchBuffers(Processor& processor, std::size_t batch_bytes, std::size_t budget);

  /// Returns a free buffer. If there is none, it sleeps briefly, for at most `timeout`, and returns
  /// null, so that the caller can collect completed work.
  std::byte* take(Duration timeout);
  /// The buffer is free once the processor has completed `fence`, and all earlier ones are free.
  void give_back(std::byte* buffer, std::uint64_t fence) { in_use_.push_back({buffer, fence}); }
  [[nodiscard]] std::size_t count() const { return count_; }

 private:
  struct InUse {
    std::byte* buffer;
    std::uint64_t fence;
  };

  Processor& processor_;
  std::size_t count_;
  Buffer memory_;
  std::vector<std::byte*> free_;  // The last is the likeliest to be in a cache.
  std::deque<InUse> in_use_;
};

}  // namespace headrace
