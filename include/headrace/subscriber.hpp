#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "headrace/error.hpp"
#include "headrace/types.hpp"

struct CUstream_st;  // cudaStream_t points to this; declared here so that CUDA stays optional.

namespace headrace {

struct SubscriberOptions {
  /// Consumers in one group share its frames. Every group gets every frame.
  std::string group = "default";
  /// How many frames may be on their way or held at once. 0 picks 512 MiB's worth of device
  /// memory or 128 MiB's worth of host memory, and 4,096 frames at most. A slow consumer lags by
  /// this much.
  std::size_t capacity = 0;
  MemoryKind memory = MemoryKind::automatic;
  /// The CUDA device for `pinned` and `device` memory.
  int gpu = 0;
  /// Takes each line about connections, on the subscriber's own thread. Unset, they go to stderr.
  std::function<void(std::string_view)> log;
};

struct SubscriberReport {
  std::uint64_t frames = 0;  ///< Handed out by `next`.
  std::uint64_t bytes = 0;
  /// Frames lost to this group anywhere on the way, since this consumer's first frame.
  std::uint64_t gaps = 0;
  std::uint64_t reconnects = 0;
  /// "shm", "cuda_ipc", "rdma" or "tcp", as a probe found it. Empty before the first connection.
  std::string transport;
  /// Whether frames reach their buffer without a CPU copying them.
  bool zero_copy = false;
};

/// Frames of one shape that lie back to back, in id order. The relay may use the space again
/// once the batch is released or destroyed. A batch may outlive its subscriber, and may be
/// released on any thread. Every accessor but `size` throws on a batch that is released.
class Batch {
 public:
  struct State;  // Opaque.

  Batch(Batch&& other) noexcept;
  Batch& operator=(Batch&& other) noexcept;
  Batch(const Batch&) = delete;
  Batch& operator=(const Batch&) = delete;
  ~Batch();

  /// The number of frames; 0 once released.
  [[nodiscard]] std::size_t size() const;
  [[nodiscard]] std::size_t size_bytes() const;
  /// A device pointer where `memory()` is `device`. The bytes are there: no stream need wait.
  [[nodiscard]] const std::byte* data() const;
  [[nodiscard]] const std::byte* frame(std::size_t index) const;
  [[nodiscard]] std::span<const FrameInfo> frames() const;
  [[nodiscard]] const StreamInfo& stream() const;
  [[nodiscard]] MemoryKind memory() const;
  /// Differs each time a relay starts, when ids and restart counts start over too.
  [[nodiscard]] std::uint64_t relay_id() const;

  /// Gives the batch back now.
  void release() noexcept;
  /// Gives it back once the work queued on `stream` so far has finished, without waiting here.
  /// The stream belongs to the subscriber's GPU, which is current on the calling thread.
  void release_after(CUstream_st* stream);

 private:
  friend class Subscriber;
  explicit Batch(std::unique_ptr<State> state);
  [[nodiscard]] const State& held() const;

  std::unique_ptr<State> state_;
};

/// Receives frames from a relay. It waits for a relay that is not up yet and reconnects to one
/// that died. A thread of its own keeps the connection alive however long the caller computes.
class Subscriber {
 public:
  /// `address` is `host:port`. Returns at once; throws InputError for options that cannot work.
  explicit Subscriber(std::string_view address, SubscriberOptions options = {});
  Subscriber(Subscriber&& other) noexcept;
  Subscriber& operator=(Subscriber&& other) noexcept;
  Subscriber(const Subscriber&) = delete;
  Subscriber& operator=(const Subscriber&) = delete;
  ~Subscriber();

  /// The next batch, or nothing at the end of the stream. Throws Error if the relay refuses this
  /// consumer, or if it breaks the protocol.
  std::optional<Batch> next();
  /// As above, but also nothing when `timeout` passes; `ended` tells the two apart.
  std::optional<Batch> next(std::chrono::nanoseconds timeout);
  /// Whether the stream is over and all its batches have been handed out.
  [[nodiscard]] bool ended() const;

  /// What the relay announced; nothing before the first connection.
  [[nodiscard]] std::optional<StreamInfo> stream() const;
  [[nodiscard]] SubscriberReport report() const;

 private:
  class Client;
  std::unique_ptr<Client> client_;
};

}  // namespace headrace
