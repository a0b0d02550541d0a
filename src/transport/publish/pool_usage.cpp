#include "transport/publish/pool_usage.hpp"

#include <utility>

#include "transport/publish/outgoing_batch.hpp"

namespace headrace {

SharedLease PoolUsage::keep(const OutgoingBatch& outgoing, ByteRange part) {
  const FramePool::Lease& memory = outgoing.batch->memory;
  if (!whole_slots_) return std::make_shared<const FramePool::Lease>(memory.share(part));
  if (SharedLease kept = last_slot_.lock(); kept && last_position_ == outgoing.position)
    return kept;
  *bytes_ += memory.range().size;
  SharedLease slot(new FramePool::Lease(memory.share({0, memory.range().size})),
                   [bytes = bytes_](const FramePool::Lease* lease) {
                     *bytes -= lease->range().size;
                     delete lease;
                   });
  last_position_ = outgoing.position;
  last_slot_ = slot;
  return slot;
}

bool PoolUsage::exceeds(const OutgoingBatch& outgoing, std::uint64_t limit) const {
  return *bytes_ > limit && (last_position_ != outgoing.position || last_slot_.expired());
}

}  // namespace headrace
