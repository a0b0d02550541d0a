#pragma once

#include <condition_variable>
#include <deque>
#include <memory>
#include <mutex>
#include <optional>

#include "transport/batch/batch.hpp"
#include "transport/batch/reply_pool.hpp"
#include "transport/publish/request.hpp"

namespace headrace {

/// Holds the replies of all a publisher's consumers, and hands them to the user as batches.
class ReplyInbox {
 public:
  /// `doorbell` wakes the hub's thread when the user releases a reply.
  ReplyInbox(MemoryKind memory, std::uint64_t bytes, int gpu, std::shared_ptr<Doorbell> doorbell);

  /// Returns nothing at the deadline, or if the inbox is shut and empty. Any thread may call it.
  std::optional<Batch> next(Time deadline);

  // The hub's thread calls these.
  ReplyPool& pool() { return pool_; }
  /// Gives a reply to its `request` if that is not null, and queues it otherwise.
  void deliver(protocol::Reply reply, std::shared_ptr<const std::byte> data, Request* request);
  /// Frees the replies that the GPU has finished with. Returns whether others still wait for it.
  bool poll();
  void shut();
  [[nodiscard]] bool used() const { return used_; }

 private:
  ReplyPool pool_;
  std::shared_ptr<ConnectionState> shared_;
  bool used_ = false;
  std::mutex mutex_;
  std::condition_variable changed_;
  std::deque<Batch> ready_;
  bool shut_ = false;
};

}  // namespace headrace
