#include "transport/publish/outgoing_batch.hpp"

#include <utility>

#include "core/units.hpp"
#include "memory/copy.hpp"
#include "transport/publish/user_buffers.hpp"
#include "transport/wire/protocol.hpp"

namespace headrace {

std::optional<OutgoingBatch> OutgoingBatch::copied_into(FramePool& pool) const {
  const bool is_message = !batch->frames.front().parts.empty();
  auto lease = pool.borrow(1, round_up(frame_bytes(), is_message ? protocol::kAlignment : 1));
  if (!lease) return std::nullopt;
  for (const UserBuffers::Segment& segment : user_buffers->segments) {
    copy_bytes(lease->data() + segment.offset, segment.bytes,
               pool.buffer().kind() == MemoryKind::device || !segment.registration.is_host());
  }
  return OutgoingBatch{std::make_shared<const FrameBatch>(FrameBatch{
                           std::move(*lease), batch->frames, batch->lost_before, batch->meta}),
                       nullptr, position};
}

}  // namespace headrace
