#include "transport/batch/reply_outbox.hpp"

#include <algorithm>
#include <utility>

#include "core/fail.hpp"
#include "memory/copy.hpp"
#include "memory/gpu.hpp"
#include "transport/wire/message_layout.hpp"
#include "transport/wire/meta.hpp"

namespace headrace {

void ReplyOutbox::require_open(const Queue& queue) {
  if (queue.shut) fail("cannot reply, as the connection on which this batch came has ended");
}

bool ReplyOutbox::post(std::uint64_t sequence, const FrameInfo& frame,
                       const std::vector<Array>& parts, std::string_view meta, Time deadline) {
  if (getpid() != owner_) fail("cannot reply to a batch that came before a fork");
  check_meta(meta);
  MessageLayout layout(types_of(parts));
  const gpu::Using using_gpu(memory() == MemoryKind::device ? std::optional(gpu_) : std::nullopt);
  std::shared_ptr<std::byte> data;
  for (Duration timeout{};; timeout = std::min<Duration>(20ms, deadline - now())) {
    queue_.with(require_open);
    data = pool_.borrow(layout.bytes, meta.size(), timeout);
    if (data) break;
    if (now() >= deadline) return false;
  }
  for (std::size_t i = 0; i < parts.size(); ++i) {
    const Bytes from{static_cast<const std::byte*>(parts[i].data), parts[i].type.size_bytes()};
    if (from.empty()) continue;
    if (from.data() == nullptr) reject("part {} of the reply has a null buffer", i);
    copy_bytes(data.get() + layout.parts[i].offset, from,
               memory() == MemoryKind::device || parts[i].memory == MemoryKind::device);
  }
  protocol::Reply reply{
      .sequence = sequence,
      .frame = {frame.id, frame.restarts, now(), layout.bytes, std::move(layout.parts)},
      .meta = std::string(meta)};
  used_ = true;
  queue_.with([&](Queue& queue) {
    require_open(queue);
    queue.posted.push_back({std::move(reply), std::move(data)});
  });
  doorbell_->notify();
  return true;
}

std::vector<ReplyOutbox::Posted> ReplyOutbox::take() {
  if (!used_) return {};
  return queue_.with([](Queue& queue) { return std::exchange(queue.posted, {}); });
}

void ReplyOutbox::shut() {
  queue_.with([](Queue& queue) { queue = {.shut = true}; });
}

}  // namespace headrace
