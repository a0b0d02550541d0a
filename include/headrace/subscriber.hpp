#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <initializer_list>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "headrace/delivery.hpp"
#include "headrace/error.hpp"
#include "headrace/types.hpp"

struct CUstream_st;  // cudaStream_t points to this; declared here so that CUDA stays optional.

namespace headrace {

/// A batch whose bytes have not moved yet.
struct Offer {
  std::span<const FrameInfo> frames;
  std::size_t size_bytes = 0;
  std::size_t relay = 0;  ///< The index of its address.
};

struct SubscriberOptions {
  /// Consumers in one group share its frames. Every group gets every frame. Empty stands for
  /// "default", or for "preview" with `Sharing::latest_only`.
  std::string group;
  Sharing sharing = Sharing::by_credit;
  Place place;  ///< For `Sharing::by_id`.

  /// How many frames and bytes of each relay may be on their way or held at once. A slow consumer
  /// lags by this much. With neither, it is at most 4,096 frames, and 512 MiB of device memory or
  /// 128 MiB of host memory; in place, a share of the relay's pool. Messages above
  /// `capacity_bytes` are declined; without it, `capacity` or else two of any size can be held.
  std::size_t capacity = 0;
  std::size_t capacity_bytes = 0;
  MemoryKind memory = MemoryKind::automatic;
  /// The CUDA device for `pinned` and `device` memory.
  int gpu = 0;
  /// Reads the pool of a relay on this machine where it can, rather than a copy.
  bool in_place = true;

  Require require = Require::nothing;
  std::string token;
  /// Gives up on a relay that cannot be reached for this long, at first or after losing it.
  std::optional<std::chrono::nanoseconds> connect_timeout;

  /// These two are asked before a batch moves, on a thread for each relay. They must return
  /// within two seconds. False declines the batch.
  std::function<bool(const Offer&)> accept;
  /// Supplies `size_bytes` of `memory`'s kind for the batch, or null to decline it. The pointer is
  /// dropped when the batch is released. Nothing is read in place then.
  std::function<std::shared_ptr<void>(const Offer&)> allocate;
  /// Memory that `allocate` hands out, to be registered once. It must outlive the batches.
  std::vector<std::span<std::byte>> regions;

  /// Unset, the lines go to stderr.
  Log log;

  /// For a caller that may still hold a batch when it asks for the next, as a Python loop does. No
  /// batch then takes more than half of the capacity, `held_up` is reported, and batches that are
  /// still held at the end count as delivered.
  bool keeps_batches = false;
};

/// What came from a relay.
struct RelayReport {
  std::uint64_t frames = 0;  ///< Handed out by `next`.
  std::uint64_t bytes = 0;
  /// Frames lost to this group anywhere on the way, since this consumer's first frame.
  std::uint64_t gaps = 0;
  std::uint64_t declined = 0;
  std::uint64_t reconnects = 0;
  /// Of the sender, while connected; also those after which no frame came to this member.
  std::uint64_t restarts = 0;
  /// As the relay agreed to it.
  std::uint64_t capacity = 0;
  std::uint64_t capacity_bytes = 0;
  PathInfo path;
  /// Whether all of this connection's frames so far were read in the relay's own pool.
  bool in_place = false;
  /// With `keeps_batches`: frames wait at the relay until this consumer gives some back.
  bool held_up = false;
};

/// The sums over all relays, with the slowest of their paths.
struct SubscriberReport : RelayReport {
  std::vector<RelayReport> relays;
};

/// Frames that lie back to back, in id order and of one restart count: of one shape, or sparse. Or
/// one message of any other stream that varies. The bytes are read-only, as other groups may be
/// reading the same ones. They stay intact until the batch is released or destroyed, whatever
/// becomes of the relay or the subscriber. It may be released on any thread. Every accessor but
/// `size` throws on a batch that is released.
class HEADRACE_API Batch {
 public:
  struct HEADRACE_HIDDEN State;  // Opaque.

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
  /// A frame's parts, each with its type and shape.
  [[nodiscard]] std::vector<Array> arrays(std::size_t index = 0) const;
  [[nodiscard]] std::span<const FrameInfo> frames() const;
  [[nodiscard]] const StreamInfo& stream() const;
  [[nodiscard]] MemoryKind memory() const;
  /// The index of the address that it came from.
  [[nodiscard]] std::size_t relay() const;
  /// Differs each time a relay starts, when ids and restart counts start over too.
  [[nodiscard]] std::uint64_t relay_id() const;

  /// Gives the batch back now.
  void release() noexcept;
  /// Gives it back once the work queued on `stream` so far has finished, without waiting here.
  /// The stream belongs to the subscriber's GPU, which is current on the calling thread.
  void release_after(CUstream_st* stream);
  /// The same for the work on all this process's streams. It makes no CUDA call on this thread.
  void release_after_all();

 private:
  friend class Subscriber;
  explicit Batch(std::unique_ptr<State> state);
  [[nodiscard]] const State& held() const;

  std::unique_ptr<State> state_;
};

/// Receives frames from relays or publishers. It waits for one that is not up yet and reconnects
/// to one that died. Threads of its own keep the connections alive however long the caller
/// computes. Any number of threads may call it.
class HEADRACE_API Subscriber {
 public:
  /// An address is `host:port`, or a publisher's invitation. Returns at once; throws InputError
  /// for options that cannot work.
  explicit Subscriber(std::string_view address, SubscriberOptions options = {});
  explicit Subscriber(const std::vector<std::string>& addresses, SubscriberOptions options = {});
  explicit Subscriber(std::initializer_list<std::string> addresses, SubscriberOptions options = {});
  Subscriber(Subscriber&& other) noexcept;
  Subscriber& operator=(Subscriber&& other) noexcept;
  Subscriber(const Subscriber&) = delete;
  Subscriber& operator=(const Subscriber&) = delete;
  /// Frames on their way or still held count as `unconfirmed`; `leave` avoids that.
  ~Subscriber();

  /// The next batch, or nothing once every stream has ended. Throws Error if a relay refuses this
  /// consumer or breaks the protocol, if `connect_timeout` passes, or if a connection made by
  /// invitation is lost. It then leaves the other relays, and hands out their last batches first.
  std::optional<Batch> next();
  /// As above, but also nothing when `timeout` passes; `ended` tells the two apart.
  std::optional<Batch> next(std::chrono::nanoseconds timeout);
  /// Whether the streams are over and all their batches have been handed out.
  [[nodiscard]] bool ended() const;
  /// Asks for no more frames. `next` hands out those on their way, and then ends.
  void leave();

  /// What a relay announced; nothing before the first connection.
  [[nodiscard]] std::optional<StreamInfo> stream(std::size_t relay = 0) const;
  [[nodiscard]] SubscriberReport report() const;

 private:
  class HEADRACE_HIDDEN Client;
  [[nodiscard]] Client& client() const;

  std::unique_ptr<Client> client_;
};

}  // namespace headrace
