#pragma once

#include <atomic>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "core/doorbell.hpp"
#include "core/guarded.hpp"
#include "transport/batch/reply_pool.hpp"
#include "transport/wire/protocol.hpp"

namespace headrace {

/// Carries copies of the user's replies to the connection's reader thread, which sends them.
class ReplyOutbox {
 public:
  struct Posted {
    protocol::Reply reply;
    std::shared_ptr<const std::byte> data;
  };

  /// `memory` is where the copies wait, in a pool of `bytes`.
  ReplyOutbox(std::shared_ptr<Doorbell> doorbell, MemoryKind memory, std::uint64_t bytes, int gpu)
      : doorbell_(std::move(doorbell)), pool_(memory, bytes), gpu_(gpu) {}

  /// Copies a reply to `frame` of the batch with this sequence number. Returns false if there is no
  /// room by the deadline. Throws Error once the outbox is shut.
  bool post(std::uint64_t sequence, const FrameInfo& frame, const std::vector<Array>& parts,
            std::string_view meta, Time deadline);

  // The reader thread calls these.
  std::vector<Posted> take();
  void shut();
  [[nodiscard]] MemoryKind memory() const { return pool_.kind(); }

 private:
  struct Queue {
    std::vector<Posted> posted;
    bool shut = false;
  };

  static void require_open(const Queue& queue);

  std::shared_ptr<Doorbell> doorbell_;
  ReplyPool pool_;
  int gpu_;
  pid_t owner_ = getpid();
  Guarded<Queue> queue_;
  std::atomic<bool> used_{false};
};

}  // namespace headrace
