#pragma once

#include <cstdint>
#include <memory>
#include <utility>
#include <vector>

#include "core/doorbell.hpp"
#include "core/guarded.hpp"
#include "memory/gpu.hpp"

namespace headrace {

/// Carries released batches from the user's threads to the connection's reader thread, which
/// returns their credit to the relay.
///
/// `take_returned` yields each released batch exactly once, and never before the GPU work that was
/// queued when it was released has finished. The queue keeps the batch's memory alive until then.
/// Releasing a batch does not wait for the GPU, and a slow stream does not hold up batches that
/// were released on another. The batches share ownership of the queue, so it may outlive both the
/// connection and the subscriber. Its destructor waits for any GPU work that is still pending.
class ReleaseQueue {
 public:
  ReleaseQueue(std::shared_ptr<Doorbell> doorbell, int gpu)
      : doorbell_(std::move(doorbell)), gpu_(gpu) {}
  ReleaseQueue(ReleaseQueue&&) = delete;
  ~ReleaseQueue();

  /// Any thread may call these four. The last three keep `memory` until the work queued on
  /// `stream`, or on all streams, has finished. `release_after_all` leaves it to the reader to
  /// record that work.
  void release(std::uint64_t sequence);
  void release_after(std::uint64_t sequence, CUstream_st* stream,
                     std::shared_ptr<const std::byte> memory);
  void release_after_all(std::uint64_t sequence, std::shared_ptr<const std::byte> memory);
  void release_after_queued_work(std::uint64_t sequence, std::shared_ptr<const std::byte> memory);

  /// Returns the batches that have become free. The subscriber's GPU must be current on this
  /// thread.
  std::vector<std::uint64_t> take_returned();
  /// Whether any batch is waiting for the GPU. The GPU cannot wake the reader, which then has to
  /// poll.
  bool awaits_gpu();

 private:
  struct Fenced {
    std::uint64_t sequence;
    /// The CUDA stream, or the queue's own address for an event that covers all streams.
    const void* stream;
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

}  // namespace headrace
