#pragma once

#include <atomic>
#include <cstdint>
#include <memory>

#include "memory/frame_pool.hpp"

namespace headrace {

struct OutgoingBatch;

/// Makes the leases for one consumer, and measures how much of the pool they keep. If the producer
/// needs each slot to be contiguous, one held frame makes its whole slot useless. With
/// `whole_slots`, the consumer therefore leases whole slots and is charged for them.
class PoolUsage {
 public:
  explicit PoolUsage(bool whole_slots) : whole_slots_(whole_slots) {}

  /// Returns a lease on at least `part` of the batch. Any thread may drop the lease.
  SharedLease keep(const OutgoingBatch& outgoing, ByteRange part);
  /// Returns whether the slots kept exceed `limit` bytes already, and this batch would add another.
  [[nodiscard]] bool exceeds(const OutgoingBatch& outgoing, std::uint64_t limit) const;

 private:
  bool whole_slots_;
  std::shared_ptr<std::atomic<std::uint64_t>> bytes_ =
      std::make_shared<std::atomic<std::uint64_t>>(0);
  std::uint64_t last_position_ = 0;
  std::weak_ptr<const FramePool::Lease> last_slot_;
};

}  // namespace headrace
