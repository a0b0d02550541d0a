#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <future>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "headrace/delivery.hpp"
#include "headrace/error.hpp"
#include "headrace/types.hpp"

struct CUstream_st;  // cudaStream_t points to this; declared here so that CUDA stays optional.

namespace headrace {

struct PublisherOptions {
  /// The type and shape of every frame. Unset, each frame is a message with parts of its own.
  std::optional<ArrayType> frame;
  /// The pool that slots come from. Consumers on this machine may hold half of it in place.
  MemoryKind memory = MemoryKind::host;
  std::size_t pool_bytes = std::size_t{256} << 20U;
  /// The CUDA device for `pinned` and `device` memory.
  int gpu = 0;
  /// With `wait`, borrowing waits for the slowest group that is connected.
  WhenFull when_full = WhenFull::wait;
  /// `close` gives up on consumers when none has given anything back for this long.
  std::chrono::nanoseconds close_timeout = std::chrono::seconds(30);
  /// If not empty, consumers that come through the listener must prove that they know it.
  std::string token;
  /// UCX's network devices, such as "mlx5_0:1", and how many carry each batch. UCX chooses
  /// otherwise.
  std::vector<std::string> devices;
  std::uint32_t rails = 0;
  Require require = Require::nothing;
  /// Beyond this the listener admits none, and the oldest unused invitations are withdrawn.
  std::size_t max_consumers = 256;
  /// Unset, the lines go to stderr.
  Log log;
};

struct PublisherReport {
  std::uint64_t published = 0;
  std::size_t consumers = 0;
  /// Once the publisher is closed, each group's total equals `published`.
  std::map<std::string, GroupCounts> groups;
  /// Bytes of the pool that are borrowed, queued, being read or in quarantine.
  std::uint64_t pool_in_use = 0;
  /// Bytes kept from reuse because a consumer that is gone may still read them.
  std::uint64_t pool_quarantined = 0;
};

/// Memory of a publisher's pool, to fill and publish. Destroying it unpublished gives it back.
/// Its accessors throw once it is published or moved from.
class HEADRACE_API Slot {
 public:
  struct HEADRACE_HIDDEN State;  // Opaque.

  Slot(Slot&& other) noexcept;
  Slot& operator=(Slot&& other) noexcept;
  ~Slot();

  /// A device pointer where the pool is device memory. It holds whatever was there before.
  [[nodiscard]] std::byte* data() const;
  [[nodiscard]] std::size_t size_bytes() const;
  /// Where one of the frames of `borrow_frames` begins.
  [[nodiscard]] std::byte* frame(std::size_t index) const;
  /// Where one of the parts of `borrow` begins.
  [[nodiscard]] std::byte* part(std::size_t index) const;

 private:
  friend class Publisher;
  explicit Slot(std::unique_ptr<State> state);
  [[nodiscard]] State& held() const;

  std::unique_ptr<State> state_;
};

/// The caller's memory, registered for as long as this lives. The memory must outlive it.
class HEADRACE_API Region {
 public:
  struct HEADRACE_HIDDEN State;  // Opaque.

 private:
  friend class Publisher;
  explicit Region(std::shared_ptr<const State> state) : state_(std::move(state)) {}

  std::shared_ptr<const State> state_;
};

/// A message that is leaving from the caller's own buffers, which must stay unchanged meanwhile.
/// Destroying this waits for it, so `send` as a statement of its own blocks.
class HEADRACE_API Sending {
 public:
  Sending(Sending&& other) noexcept = default;
  Sending& operator=(Sending&& other) noexcept;
  ~Sending() { wait(); }

  [[nodiscard]] std::uint64_t id() const { return id_; }
  /// Until every group has its copy or has dropped it. The ledger tells which.
  void wait() const;
  /// False if `timeout` passes first.
  [[nodiscard]] bool wait(std::chrono::nanoseconds timeout) const;

 private:
  friend class Publisher;
  Sending(std::uint64_t id, std::future<void> returned) : id_(id), returned_(std::move(returned)) {}

  std::uint64_t id_;
  std::future<void> returned_;
};

/// Hands frames to subscribers. Threads of its own serve them however long the caller computes.
/// Any number of threads may call it.
class HEADRACE_API Publisher {
 public:
  /// Listens on `host:port`; port 0 takes a free one. Throws InputError for what cannot work.
  explicit Publisher(std::string_view listen, PublisherOptions options = {});
  /// Without a listener: subscribers come by `invite`.
  explicit Publisher(PublisherOptions options = {});
  Publisher(Publisher&& other) noexcept;
  Publisher& operator=(Publisher&& other) noexcept;
  /// Closes. If an exception is on its way it cuts the stream off instead, so that consumers do
  /// not take a failure for the end.
  ~Publisher();

  /// The `host:port` that it listens on. Throws Error without a listener.
  [[nodiscard]] std::string address() const;
  /// A line of text that one subscriber can take for an address, once. It admits whoever has it.
  [[nodiscard]] std::string invite();
  /// Previews and standbys count too. Frames published before a group has a member count as
  /// `no_consumer`.
  void wait_for_consumers(std::size_t count);
  [[nodiscard]] bool wait_for_consumers(std::size_t count, std::chrono::nanoseconds timeout);

  /// Room for frames of `PublisherOptions::frame`, back to back. Waits while the pool is full.
  [[nodiscard]] Slot borrow_frames(std::size_t count = 1);
  /// Room for one message of up to 64 parts and 1 GiB. Each part begins on a multiple of 256.
  [[nodiscard]] Slot borrow(const std::vector<ArrayType>& parts);
  /// As above, but nothing once `timeout` has passed.
  [[nodiscard]] std::optional<Slot> try_borrow_frames(std::size_t count,
                                                      std::chrono::nanoseconds timeout);
  [[nodiscard]] std::optional<Slot> try_borrow(const std::vector<ArrayType>& parts,
                                               std::chrono::nanoseconds timeout);

  /// Returns at once, with the id of the slot's first frame.
  std::uint64_t publish(Slot slot);
  /// The same, for a slot that is full once the work queued on `stream` so far has finished.
  /// The stream belongs to the publisher's GPU, which is current on the calling thread.
  std::uint64_t publish_after(Slot slot, CUstream_st* stream);

  /// Publishes one message straight from the caller's own buffers. Each consumer gets a copy.
  Sending send(const std::vector<Array>& parts);
  Sending send_after(const std::vector<Array>& parts, CUstream_st* stream);
  /// Spares `send` the registration of each buffer that lies within this memory.
  [[nodiscard]] Region register_memory(const void* data, std::size_t bytes, MemoryKind memory);

  /// Ids count from 0. Going back to one that was used is a restart, of which consumers hear.
  void set_next_id(std::uint64_t id);

  /// Delivers what is published, then ends the stream. Throws what made the publisher fail.
  void close();
  /// The same, but what is not delivered within `timeout` is dropped and counted.
  void close(std::chrono::nanoseconds timeout);
  /// Cuts the stream off, so that consumers do not take a failure for the end.
  void abandon();

  [[nodiscard]] PublisherReport report() const;

 private:
  class HEADRACE_HIDDEN Producer;
  [[nodiscard]] Producer& producer() const;

  std::unique_ptr<Producer> producer_;
};

}  // namespace headrace
