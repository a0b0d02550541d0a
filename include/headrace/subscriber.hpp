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
#include <utility>
#include <variant>
#include <vector>

#include "headrace/delivery.hpp"
#include "headrace/error.hpp"
#include "headrace/types.hpp"
#include "headrace/wakeup.hpp"

struct CUstream_st;  // cudaStream_t points to this; declared here so that CUDA stays optional.

namespace headrace {

/// Describes a batch to `accept` and `allocate`, before its bytes are received.
struct Offer {
  std::span<const FrameInfo> frames;
  std::size_t size_bytes = 0;
  std::size_t relay = 0;  ///< The index of the relay, as in `Batch::relay`.
  const StreamInfo* stream = nullptr;
  std::span<const std::string> meta_texts;  ///< Use `meta` to read these.

  /// As `Batch::meta`.
  [[nodiscard]] HEADRACE_API std::string_view meta(std::size_t index = 0) const;
};

/// Makes `next` call `accept` and `allocate`, on the caller's thread. They may then take any time,
/// and if one throws, `next` throws that and the next call makes the same offer again. No batch
/// begins to move while you are not in `next`.
struct DecideInNext {
  /// How many batches `allocate` may be asked about beyond the one that `next` is waiting for.
  /// With 0, it may supply the same memory each time. If `next` times out, a batch may still be
  /// arriving there.
  std::size_t ahead = 0;
};

struct SubscriberOptions {
  /// The group to join. Every group gets every frame, and its members divide the frames between
  /// them. An empty name means "default", or "preview" with `Sharing::latest_only`.
  std::string group;
  Sharing sharing = Sharing::by_credit;
  Place place;  ///< This consumer's shard, with `Sharing::by_id`.

  /// How many frames, and how many bytes, may be in flight from each relay or held at once. A slow
  /// consumer lags by this much.
  ///
  /// If both are 0, the limits are 65,536 frames (4 with `Sharing::latest_only`), and 512 MiB of
  /// device memory or 128 MiB of host memory. A consumer that reads in place may get less,
  /// depending on the room in the relay's pool.
  ///
  /// A message that is larger than `capacity_bytes` is declined. If `capacity_bytes` is 0, the
  /// consumer can hold `capacity` messages of any size, or two if `capacity` is 0 as well.
  std::size_t capacity = 0;
  std::size_t capacity_bytes = 0;
  MemoryKind memory = MemoryKind::automatic;
  /// The CUDA device for `pinned` and `device` memory.
  int gpu = 0;
  /// Whether to read frames directly in the relay's pool, without a copy, when that is possible. It
  /// needs a relay on the same machine.
  bool in_place = true;

  Require require = Require::nothing;
  std::string token;
  /// If a relay cannot be reached for this long, at first or after a lost connection, `next`
  /// throws. So it does if no relay of an `etcd://` address is connected for this long. By default
  /// the subscriber keeps trying for ever.
  std::optional<std::chrono::nanoseconds> connect_timeout;

  /// Decides whether to receive a batch; false declines it. `accept` and `allocate` are called
  /// before the batch's bytes move, on the thread that serves its relay. They must return within
  /// two seconds. `DecideInNext` changes both of these rules.
  std::function<bool(const Offer&)> accept;
  /// Supplies `size_bytes` of memory for a batch, of the kind `memory`, or returns null to decline
  /// the batch. The pointer is dropped when the batch is released. If this is set, frames are never
  /// read in place.
  std::function<std::shared_ptr<void>(const Offer&)> allocate;
  /// The memory from which `allocate` supplies buffers. It is registered with UCX once, instead of
  /// for each batch, and must outlive the batches.
  std::vector<std::span<std::byte>> regions;

  /// Receives the log lines. If it is not set, they go to stderr.
  Log log;

  /// Set this if you may still hold a batch when you ask for the next, as a Python loop does. Then
  /// no batch takes more than half of the capacity, `held_up` is reported, and batches that are
  /// still held at the end count as delivered.
  bool keeps_batches = false;
};

/// Makes one frame `[relays, *shape]` of the frames that the relays give for one exposure, which
/// are called its parts. docs/join.md gives the rules.
struct Joining {
  /// How long a frame waits for a part, before that part is marked missing.
  std::chrono::nanoseconds timeout = std::chrono::seconds(1);
};

/// The ways of subscribing that were added after SubscriberOptions.
struct SubscriberModes {
  /// Whether to connect again after a relay has ended its stream, normally or on an error. The
  /// stream then ends only by `leave` or `connect_timeout`. This implies `keeps_batches`, and
  /// cannot be combined with an invitation.
  bool follow = false;
  std::optional<Joining> join;
  std::optional<DecideInNext> decide_in_next;
};

/// What a join has lacked of one relay's parts.
struct PartCounts {
  std::uint64_t absent = 0;  ///< Joined frames in which this relay's part is marked missing.
  std::uint64_t late = 0;    ///< Parts that were dropped, as they came after their frame had gone.
  /// Parts that were dropped, as their ids and times fitted no frame beyond doubt.
  std::uint64_t unmatched = 0;
};

/// The counts and the path for one relay.
struct RelayReport {
  std::uint64_t frames = 0;  ///< The frames that `next` has returned.
  std::uint64_t bytes = 0;
  /// Frames lost to this group anywhere on the way, since this consumer's first frame or event.
  std::uint64_t gaps = 0;
  std::uint64_t declined = 0;
  std::uint64_t reconnects = 0;
  /// How often the sender restarted while this consumer was connected, even if no frame followed.
  std::uint64_t restarts = 0;
  /// The capacity that the relay agreed to, in frames and in bytes.
  std::uint64_t capacity = 0;
  std::uint64_t capacity_bytes = 0;
  PathInfo path;
  /// Whether all of this connection's frames so far were read in place, in the relay's pool.
  bool in_place = false;
  /// Whether frames are waiting at the relay until this consumer releases a batch. It is reported
  /// only with `keeps_batches`.
  bool held_up = false;
};

/// The sums over all relays, with the slowest of their paths.
struct SubscriberReport : RelayReport {
  std::vector<RelayReport> relays;
};

/// Something that happened at a relay between two frames. docs/events.md gives the rules. It is
/// cheap to copy, and holds none of the subscriber's capacity.
class HEADRACE_API RelayEvent {
 public:
  struct HEADRACE_HIDDEN State;  // Opaque.

  enum class Kind : std::uint8_t {
    start,   ///< An acquisition begins.
    end,     ///< Its last frame has gone before.
    change,  ///< The stages have other values for later frames.
  };

  [[nodiscard]] Kind kind() const;
  /// The id of the acquisition that starts or ends, or 0 for a change.
  [[nodiscard]] std::uint64_t acquisition_id() const;
  /// A JSON object with all of the event, such as the metadata, the counts or the new values.
  [[nodiscard]] const std::string& json() const;
  /// As `Batch::relay`. With `Joining`, it is the relay that gave the event.
  [[nodiscard]] std::size_t relay() const;
  /// How many events were left out just before this one, as the consumer had fallen far behind.
  [[nodiscard]] std::uint64_t missed() const;

 private:
  explicit RelayEvent(std::shared_ptr<const State> state) : state_(std::move(state)) {}

  std::shared_ptr<const State> state_;
};

/// Frames that lie back to back in memory, in order of id, with the same restart count and no event
/// between them. They all have the same shape, or are all sparse or all compressed. In any other
/// stream that varies, a batch is one message.
///
/// The bytes are read-only, because other groups may be reading the same memory. They stay valid
/// until the batch is released or destroyed, whatever happens to the relay or the subscriber. Any
/// thread may release a batch. After that, every accessor except `size` throws Error.
class HEADRACE_API Batch {
 public:
  struct HEADRACE_HIDDEN State;  // Opaque.

  Batch(Batch&& other) noexcept;
  Batch& operator=(Batch&& other) noexcept;
  Batch(const Batch&) = delete;
  Batch& operator=(const Batch&) = delete;
  ~Batch();

  /// The number of frames, or 0 once the batch has been released.
  [[nodiscard]] std::size_t size() const;
  [[nodiscard]] std::size_t size_bytes() const;
  /// The first frame's bytes, as a device pointer if `memory()` is `device`. They have already
  /// arrived, so any CUDA stream can use them without waiting.
  [[nodiscard]] const std::byte* data() const;
  [[nodiscard]] const std::byte* frame(std::size_t index) const;
  /// Returns a frame's arrays, each with its type and shape: the parts of a message, or else just
  /// one.
  [[nodiscard]] std::vector<Array> arrays(std::size_t index = 0) const;
  [[nodiscard]] std::span<const FrameInfo> frames() const;
  /// Returns the JSON object that the publisher attached to a frame, or empty text if it has none.
  [[nodiscard]] std::string_view meta(std::size_t index = 0) const;
  /// Its `stages` have the values with which these frames were processed.
  [[nodiscard]] const StreamInfo& stream() const;
  /// The start of the acquisition that the frames belong to, if they belong to one.
  [[nodiscard]] std::optional<RelayEvent> acquisition() const;
  [[nodiscard]] MemoryKind memory() const;
  /// The index of the batch's relay among the subscriber's addresses. `etcd://` addresses are not
  /// counted: their relays come after the others, in the order in which they are found.
  [[nodiscard]] std::size_t relay() const;
  /// A random id that differs each time a relay starts. Frame ids and restart counts are comparable
  /// only between batches with the same `relay_id`.
  [[nodiscard]] std::uint64_t relay_id() const;

  /// Whether the frames come from a `compress` stage. Each then has one part, which is a chunk of
  /// HDF5's filter 32008. The stream's type and shape, and missing ranges, are the plain frames'.
  [[nodiscard]] bool compressed() const;
  /// Fills host memory with plain frames, from the one at index `first` on. `to` must be the size
  /// of a whole number of them. Frames that are not compressed are just copied. Throws Error if a
  /// chunk is damaged.
  void decompress(std::span<std::byte> to, std::size_t first = 0) const;

  /// Sends a message back to the publisher, in answer to the frame at `index`. It copies the parts,
  /// so GPU work that writes them must have finished, and waits while too many replies are on their
  /// way. Throws Error if the publisher expects no reply, or if the connection has ended.
  void reply(const std::vector<Array>& parts, std::string_view meta = {},
             std::size_t index = 0) const;
  /// Waits for at most `timeout`, and returns false if nothing was sent.
  [[nodiscard]] bool try_reply(const std::vector<Array>& parts, std::string_view meta,
                               std::size_t index, std::chrono::nanoseconds timeout) const;

  /// Releases the batch now, so that its memory can be reused and the relay can send more.
  void release() noexcept;
  /// Releases the batch once the work now queued on `stream` has finished. It returns at once. The
  /// stream must belong to the subscriber's GPU, which must be current on the calling thread.
  void release_after(CUstream_st* stream);
  /// Like `release_after`, for the work on all of this process's streams on that GPU. It makes no
  /// CUDA call on the calling thread, but it spoils any capture of a CUDA graph in the next
  /// moments.
  void release_after_all();

 private:
  friend class Subscriber;
  explicit Batch(std::unique_ptr<State> state);
  [[nodiscard]] const State& held() const;

  std::unique_ptr<State> state_;
};

/// Receives frames from relays or publishers. It waits for a relay that is not up yet, and
/// reconnects after a lost connection. Its own threads keep the connections alive, so your code may
/// compute for any length of time between calls. Any number of threads may call it.
class HEADRACE_API Subscriber {
 public:
  /// Each address is `host:port`, a publisher's invitation, or `etcd://host:port/name`. The
  /// constructor does not wait for a connection, or for a host name to resolve. It throws
  /// InputError if an address or an option is invalid.
  ///
  /// An `etcd://` address stands for the relays that announce that name, as they come and go. Its
  /// stream ends only after `leave` or an error. If one of those relays fails or refuses this
  /// consumer, that is logged and shown by `relay_failure`, but never thrown.
  explicit Subscriber(std::string_view address, SubscriberOptions options = {});
  explicit Subscriber(const std::vector<std::string>& addresses, SubscriberOptions options = {});
  explicit Subscriber(std::initializer_list<std::string> addresses, SubscriberOptions options = {});
  Subscriber(const std::vector<std::string>& addresses, SubscriberOptions options,
             DecideInNext limits);
  /// This is a template so that `{}` and `{2}`, as the last argument, still mean a DecideInNext.
  template <typename = void>
  Subscriber(const std::vector<std::string>& addresses, SubscriberOptions options,
             const SubscriberModes& modes)
      : Subscriber(&modes, addresses, std::move(options)) {}
  Subscriber(Subscriber&& other) noexcept;
  Subscriber& operator=(Subscriber&& other) noexcept;
  Subscriber(const Subscriber&) = delete;
  Subscriber& operator=(const Subscriber&) = delete;
  /// Disconnects. Frames that are in flight or still held count as `unconfirmed` at the relay. To
  /// avoid that, call `leave` and read to the end first.
  ~Subscriber();

  /// Waits for the next batch. Returns nothing once every stream has ended.
  ///
  /// Throws Error if a relay refuses this consumer or breaks the protocol, if `connect_timeout`
  /// passes, or if a connection made by invitation is lost. Before it throws, it leaves the other
  /// relays and returns their last batches.
  ///
  /// If a relay ends on an error, the other relays go on. Once every stream has ended, this throws
  /// Error instead of returning nothing.
  std::optional<Batch> next();
  /// Like `next`, but it also returns nothing when `timeout` passes. Use `ended` to tell the two
  /// apart.
  std::optional<Batch> next(std::chrono::nanoseconds timeout);
  /// Like `next`, but it also returns the events between the batches, which `next` passes over.
  std::optional<std::variant<Batch, RelayEvent>> receive(
      std::chrono::nanoseconds timeout = std::chrono::nanoseconds::max());
  /// Makes the descriptor readable whenever `next` or `Batch::try_reply` may have become able to go
  /// on, for as long as `wakeup` lives.
  void wake(const Wakeup& wakeup);
  /// Whether all streams have ended and `next` has returned all their batches.
  [[nodiscard]] bool ended() const;
  /// Whether one relay's stream is over, normally or not. `next` may still have batches from it.
  [[nodiscard]] bool relay_ended(std::size_t relay) const;
  /// Returns the latest failure that a relay has reported: the error on which it ended, or why a
  /// publisher abandoned its stream. It is empty if there has been none.
  [[nodiscard]] std::string relay_failure(std::size_t relay = 0) const;
  /// Returns a relay's `host:port`, or "invitation". With an `etcd://` address, it is empty for an
  /// index that no relay has yet, and the index of a relay that has gone may pass to a new one.
  [[nodiscard]] std::string relay_address(std::size_t relay = 0) const;
  /// Asks the relays to send no more frames. `next` returns those in flight, and then reports the
  /// end.
  void leave();
  /// Sets whether to trade cores for latency. The thread for each relay then polls instead of
  /// sleeping, and so does a thread that waits in `next`. Without this call, the subscriber does so
  /// for a relay that has `latency: low`, unless it is latest-only.
  void set_low_latency(bool on);

  /// Returns the stream that a relay announced, or nothing before the first connection to that
  /// relay. With `Joining`, it returns the joined stream, once any relay has been connected.
  [[nodiscard]] std::optional<StreamInfo> stream(std::size_t relay = 0) const;
  /// With `Joining`, the totals count joined frames, and `relays` counts each relay's parts.
  [[nodiscard]] SubscriberReport report() const;
  /// Has an entry for each relay with `Joining`, and is empty otherwise.
  [[nodiscard]] std::vector<PartCounts> part_counts() const;

 private:
  class HEADRACE_HIDDEN Client;
  Subscriber(const SubscriberModes* modes, const std::vector<std::string>& addresses,
             SubscriberOptions options);
  [[nodiscard]] Client& client() const;

  std::unique_ptr<Client> client_;
};

}  // namespace headrace
