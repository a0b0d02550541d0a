#pragma once

#include <cstdint>
#include <deque>
#include <utility>

#include "memory/frame_pool.hpp"

namespace headrace {

/// The batches that a consumer has been told to copy out of a pool, and may still be reading.
class PendingCopies {
 public:
  /// Sequence numbers must rise from call to call.
  void begin(std::uint64_t sequence, std::uint64_t bytes, SharedLease lease) {
    pending_.push_back({sequence, bytes, std::move(lease)});
    bytes_ += bytes;
  }
  void end_up_to(std::uint64_t sequence) {
    for (; !pending_.empty() && pending_.front().sequence <= sequence; pending_.pop_front())
      bytes_ -= pending_.front().bytes;
  }

  [[nodiscard]] std::uint64_t bytes() const { return bytes_; }

 private:
  struct Pending {
    std::uint64_t sequence;
    std::uint64_t bytes;
    SharedLease lease;
  };

  std::deque<Pending> pending_;
  std::uint64_t bytes_ = 0;
};

}  // namespace headrace
