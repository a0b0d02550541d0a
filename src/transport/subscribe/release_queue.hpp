#pragma once

#include <atomic>
#include <cstdint>
#include <memory>
#include <vector>

#include "core/doorbell.hpp"
#include "core/guarded.hpp"
#include "headrace/subscriber.hpp"
#include "memory/gpu.hpp"

namespace headrace {

/// How one connection's batches are given back. They share it, so it outlives both the
/// connection and the subscriber.
class ReleaseQueue {
 public:
  ReleaseQueue(std::shared_ptr<Doorbell> doorbell, int gpu)
      : doorbell_(std::move(doorbell)), gpu_(gpu) {}
  ReleaseQueue(ReleaseQueue&&) = delete;
  ~ReleaseQueue();

  /// Any thread may call these three. `memory` is kept until the stream's work has finished.
  void give_back(std::uint64_t sequence);
  void give_back_after(std::uint64_t sequence, CUstream_st* stream,
                       std::shared_ptr<const std::byte> memory);
  void give_back_after_all(std::uint64_t sequence, std::shared_ptr<const std::byte> memory);

  /// The batches that are free again. The GPU must be current.
  std::vector<std::uint64_t> take_returned();
  /// Whether some wait for the GPU, which rings no bell.
  bool awaits_gpu();

 private:
  struct Fenced {
    std::uint64_t sequence;
    const void* stream;  ///< The way back itself stands for all streams.
    gpu::Event event;
    std::shared_ptr<const std::byte> memory;
  };
  struct Returns {
    std::vector<std::uint64_t> free;
    std::vector<Fenced> fenced;
    std::vector<std::pair<std::uint64_t, std::shared_ptr<const std::byte>>> unfenced;
    std::vector<gpu::Event> spare_events;
  };

  gpu::Event spare_event();
  void fence_all_streams();

  std::shared_ptr<Doorbell> doorbell_;
  int gpu_;
  Guarded<Returns> returns_;
};

/// What the batches of one connection have in common.
struct ConnectionState {
  StreamInfo stream;
  MemoryKind memory;
  std::size_t relay;
  std::uint64_t relay_id;
  ReleaseQueue release_queue;
  std::atomic<std::uint64_t> handed_out{0};  ///< The sequence of the last batch.
};

struct Batch::State {
  std::shared_ptr<ConnectionState> connection;
  std::uint64_t sequence = 0;
  /// Keeps a mapping, a landing buffer or the user's allocation.
  std::shared_ptr<const std::byte> data;
  std::vector<FrameInfo> frames;
};

}  // namespace headrace
