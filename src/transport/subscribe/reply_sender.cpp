#include "transport/subscribe/reply_sender.hpp"

#include <algorithm>
#include <utility>

#include "core/fail.hpp"

namespace headrace {

std::vector<std::uint64_t> ReplySender::advance(std::vector<std::uint64_t> released) {
  // A reply is posted before its batch is released, so this finds every reply to `released`.
  for (ReplyOutbox::Posted& posted : outbox_->take()) {
    ++batches_[posted.reply.sequence].pending;
    pending_.push_back(std::move(posted));
  }
  while (sent_ - taken_ < std::min(pending_.size(), protocol::kMaxRepliesInFlight))
    send(pending_[sent_ - taken_]);
  std::erase_if(released, [&](std::uint64_t sequence) {
    const auto batch = batches_.find(sequence);
    if (batch != batches_.end()) batch->second.released = true;
    return batch != batches_.end();
  });
  std::ranges::copy(std::exchange(releasable_, {}), std::back_inserter(released));
  return released;
}

void ReplySender::send(ReplyOutbox::Posted& posted) {
  protocol::Reply& reply = posted.reply;
  reply.number = ++sent_;
  const Bytes bytes{posted.data.get(), reply.frame.size};
  const bool is_inline = bytes.size() <= protocol::kLargestInlineReply &&
                         (outbox_->memory() != MemoryKind::device || bytes.empty());
  if (is_inline) reply.bytes.assign(reinterpret_cast<const char*>(bytes.data()), bytes.size());
  channel_.send(reply);
  if (is_inline) return;
  struct Registered {
    std::shared_ptr<const std::byte> data;
    ucx::Registration registration;
  };
  const auto kept = std::make_shared<const Registered>(
      Registered{posted.data, {context_, bytes, outbox_->memory()}});
  for (const auto& [number, range] : protocol::transfers_of(reply)) {
    channel_.send_bulk(number, bytes.subspan(range.offset, range.size), kept->registration, kept,
                       false);
  }
}

void ReplySender::handle(const protocol::ReplyTaken& taken) {
  if (taken.number > sent_) fail("the relay broke the protocol: it took a reply that was not sent");
  for (; taken_ < taken.number; ++taken_) {
    const auto batch = batches_.find(pending_.front().reply.sequence);
    pending_.pop_front();
    if (--batch->second.pending > 0) continue;
    if (batch->second.released) releasable_.push_back(batch->first);
    batches_.erase(batch);
  }
}

}  // namespace headrace
