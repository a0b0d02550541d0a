// The private state behind a public Batch.
#pragma once

#include <atomic>
#include <cstdint>
#include <memory>
#include <vector>

#include "core/spare_fields.hpp"
#include "headrace/subscriber.hpp"
#include "transport/subscribe/release_queue.hpp"

namespace headrace {

/// What the batches of one connection have in common.
struct ConnectionState {
  StreamInfo stream;
  MemoryKind memory;
  std::size_t relay;
  std::uint64_t relay_id;
  ReleaseQueue release_queue;
  /// The sequence number of the last batch that the user took.
  std::atomic<std::uint64_t> handed_out{0};
};

struct Batch::State {
  ~State() { recycle_fields(frames); }

  std::shared_ptr<ConnectionState> connection;
  std::uint64_t sequence = 0;
  /// Keeps alive the pool's mapping, the receive buffer or the user's allocation.
  std::shared_ptr<const std::byte> data;
  std::vector<FrameInfo> frames;
};

}  // namespace headrace
