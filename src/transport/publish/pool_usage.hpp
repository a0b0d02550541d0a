#pragma once

#include <atomic>
#include <cstdint>
#include <memory>

#include "transport/publish/outgoing_batch.hpp"

namespace headrace {

using SharedLease = std::shared_ptr<const FramePool::Lease>;

/// What one consumer keeps of the pool. A producer that needs each slot in one piece loses a whole
/// slot to one frame that is held, so there the consumer keeps whole slots and is charged for them.
class PoolUsage {
 public:
  explicit PoolUsage(bool whole_slots) : whole_slots_(whole_slots) {}

  /// Keeps at least `part` of the parcel. Any thread may drop the result.
  SharedLease keep(const OutgoingBatch& outgoing, ByteRange part);
  /// Whether keeping a part of it would add a slot to more than `limit` bytes of them.
  [[nodiscard]] bool exceeds(const OutgoingBatch& outgoing, std::uint64_t limit) const;

 private:
  bool whole_slots_;
  std::shared_ptr<std::atomic<std::uint64_t>> bytes_ =
      std::make_shared<std::atomic<std::uint64_t>>(0);
  std::uint64_t last_position_ = 0;
  std::weak_ptr<const FramePool::Lease> last_slot_;
};

}  // namespace headrace
