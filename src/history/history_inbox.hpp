#pragma once

#include <cstdint>
#include <deque>
#include <mutex>
#include <optional>

#include "core/clock.hpp"
#include "core/stream_event.hpp"
#include "memory/frame_pool.hpp"

namespace headrace {

/// What the engine has given a history, and its thread has not copied yet. Any thread may use it.
class HistoryInbox {
 public:
  /// A batch, an event, or neither: frames that were dropped here, or the stream's end.
  struct Item {
    Time published;
    SharedBatch batch{};
    SharedEvent event{};
    std::uint64_t dropped = 0;
    /// Without a batch: how many frames the stream had lost so far.
    std::uint64_t lost = 0;
    bool ends = false;
  };

  /// Batches are dropped while more than one is waiting, and they have `most_bytes`.
  explicit HistoryInbox(std::uint64_t most_bytes) : most_bytes_(most_bytes) {}

  void add(SharedBatch batch);
  void add(Item item);
  std::optional<Item> take();
  /// Lets go of all batches, now and from now on.
  void refuse_batches();

 private:
  std::uint64_t most_bytes_;
  std::mutex mutex_;
  std::deque<Item> items_;
  std::uint64_t bytes_ = 0;
  std::size_t batches_ = 0;
  bool refuses_ = false;
};

}  // namespace headrace
