#pragma once

#include <atomic>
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

  /// Any thread may call these too. They are as Publisher::expect_replies and `replies_held_up`.
  void expect_all() { expects_all_ = true; }
  [[nodiscard]] bool expects_all() const { return expects_all_; }
  [[nodiscard]] bool held_up() const { return now() - last_stall_.load() < 500ms; }

  // The hub's thread calls these.
  /// The hub looks at a reply that has no room several times a second, and calls this each time.
  void note_stall(Time time) { last_stall_ = time; }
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
  std::atomic<bool> expects_all_{false};
  std::atomic<Time> last_stall_{};
  std::mutex mutex_;
  std::condition_variable changed_;
  std::deque<Batch> ready_;
  bool shut_ = false;
};

}  // namespace headrace
