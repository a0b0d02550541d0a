#include "transport/publish/reply_inbox.hpp"

#include <utility>

namespace headrace {

ReplyInbox::ReplyInbox(MemoryKind memory, std::uint64_t bytes, int gpu,
                       std::shared_ptr<Doorbell> doorbell)
    : pool_(memory, bytes),
      // NOLINTNEXTLINE(modernize-make-shared): this aggregate cannot be moved.
      shared_(new ConnectionState{.stream = {.varies = true},
                                  .memory = memory,
                                  .release_queue = ReleaseQueue(std::move(doorbell), gpu),
                                  .why_no_replies = "this batch is itself a reply"}) {}

std::optional<Batch> ReplyInbox::next(Time deadline) {
  std::unique_lock lock(mutex_);
  const auto is_settled = [&] { return !ready_.empty() || shut_; };
  // Even a wait that has expired costs the timer's slack.
  if (const Duration left = deadline - now(); left > Duration::zero())
    changed_.wait_for(lock, left, is_settled);
  if (ready_.empty()) return std::nullopt;
  Batch reply = std::move(ready_.front());
  ready_.pop_front();
  return reply;
}

void ReplyInbox::deliver(protocol::Reply reply, std::shared_ptr<const std::byte> data,
                         Request* request) {
  used_ = true;
  last_stall_ = Time();
  auto state = std::make_unique<Batch::State>(shared_, reply.number, std::move(data));
  state->frames.push_back(std::move(reply.frame));
  state->meta.push_back(std::move(reply.meta));
  Batch batch = Batch::State::adopt(std::move(state));
  if (request != nullptr) return request->answer(std::move(batch));
  {
    const std::scoped_lock lock(mutex_);
    ready_.push_back(std::move(batch));
  }
  changed_.notify_one();
}

bool ReplyInbox::poll() {
  if (!used_) return false;
  shared_->release_queue.take_returned();
  return shared_->release_queue.awaits_gpu();
}

void ReplyInbox::shut() {
  {
    const std::scoped_lock lock(mutex_);
    shut_ = true;
  }
  changed_.notify_all();
}

}  // namespace headrace
