#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <future>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "headrace/delivery.hpp"
#include "headrace/error.hpp"
#include "headrace/subscriber.hpp"
#include "headrace/types.hpp"
#include "headrace/wakeup.hpp"

struct CUstream_st;  // cudaStream_t points to this; declared here so that CUDA stays optional.

namespace headrace {

struct PublisherOptions {
  /// The type and shape of every frame. If it is not set, each frame is a message, which consists
  /// of arrays (its parts) of any types and shapes.
  std::optional<ArrayType> frame;
  /// The memory kind and the size of the pool that slots are borrowed from. Consumers on this
  /// machine that read in place may together hold half of the pool.
  MemoryKind memory = MemoryKind::host;
  std::size_t pool_bytes = std::size_t{256} << 20U;
  /// The CUDA device for `pinned` and `device` memory.
  int gpu = 0;
  /// With `wait`, borrowing a slot waits for the slowest connected group. With `drop`, a slow group
  /// loses frames instead.
  WhenFull when_full = WhenFull::wait;
  /// `close` stops waiting for consumers when none has released a batch for this long.
  std::chrono::nanoseconds close_timeout = std::chrono::seconds(30);
  /// If this is not empty, a consumer that connects to the listener must prove that it knows it.
  std::string token;
  /// The network devices for UCX to use, such as "mlx5_0:1", and how many of them carry each batch.
  /// By default UCX chooses both.
  std::vector<std::string> devices;
  std::uint32_t rails = 0;
  Require require = Require::nothing;
  /// The listener admits no more consumers than this. It also limits the unused invitations, of
  /// which the oldest are withdrawn first.
  std::size_t max_consumers = 256;
  /// Receives the log lines. If it is not set, they go to stderr.
  Log log;
};

struct PublisherReport {
  std::uint64_t published = 0;
  std::size_t consumers = 0;
  /// Once the publisher is closed, each group's total equals `published`.
  std::map<std::string, GroupCounts> groups;
  /// Bytes of the pool that are borrowed, queued, being read or in quarantine.
  std::uint64_t pool_in_use = 0;
  /// Bytes in quarantine: they are not reused, because a disconnected consumer may still read them.
  std::uint64_t pool_quarantined = 0;
};

/// What is missing of the result of an incomplete frame. That result is incomplete in every case.
enum class Missing : std::uint8_t {
  /// `same_places` if the result has exactly the frame's shape, and otherwise `whole_frame`.
  automatic,
  /// The elements at the same indices. The result must have as many elements as the frame.
  same_places,
  whole_frame,
  /// Nothing, because you have dealt with the loss. The result gets one empty range.
  handled,
};

/// What frames are, apart from their bytes: their ids, times, fields, restart count, losses and
/// meta. Give one to `Slot::set_identity`. docs/publisher.md has the rules.
///
/// The setters add to what a batch gave, or replace it. Each list has a value for each frame, and
/// they throw InputError if the lengths disagree.
class HEADRACE_API Identity {
 public:
  struct HEADRACE_HIDDEN State;  // Opaque.
  using ReceiveTime = std::chrono::sys_time<std::chrono::nanoseconds>;

  /// Says nothing, so frames get the publisher's next ids and the time of publishing.
  Identity();
  /// That of a batch's frames. It is a copy, so the batch may be released.
  explicit Identity(const Batch& batch);
  Identity(const Identity& other);
  Identity(Identity&& other) noexcept;
  Identity& operator=(Identity other) noexcept;
  ~Identity();

  /// The number of frames, or 0 if nothing has said so yet.
  [[nodiscard]] std::size_t size() const;
  /// Returns that of the frames at `indices`, which must rise. The others do not count as gaps.
  [[nodiscard]] Identity select(std::span<const std::size_t> indices) const;
  /// Returns that of one result made from all of a batch's frames, such as their sum. It is the
  /// first frame's. If any is incomplete, or was lost between them, all of the result is missing.
  [[nodiscard]] Identity merged() const;

  /// An id that is not above the one before it counts as a restart.
  Identity& set_ids(std::vector<std::uint64_t> ids);
  Identity& set_times(std::vector<ReceiveTime> times);
  /// A frame may have 16 fields. A name has up to 64 letters, digits and '_', and no digit first.
  Identity& set_field(std::string_view name, std::vector<std::uint64_t> values);
  /// Says how many more frames were lost just before each one. Consumers count them as gaps.
  Identity& set_gaps(std::vector<std::uint64_t> gaps);
  Identity& set_missing(Missing rule);
  /// Gives the missing bytes of each result, in order, in place of a rule. There may be 65,536
  /// ranges in all. A frame of the batch that was incomplete stays so, even with no range.
  Identity& set_missing_ranges(std::vector<std::vector<ByteRange>> ranges);

 private:
  friend class Slot;
  [[nodiscard]] State& held() const;

  std::unique_ptr<State> state_;
};

/// What a publisher tells of its stream before it has published anything. A relay that reads the
/// stream needs that, and so does a consumer of release 0.1 that is to get the fields.
struct Declaration {
  /// The names of each frame's fields. Other fields of a batch that is passed on are left out.
  /// Without this or `like`, the first frames that are published decide.
  std::optional<std::vector<std::string>> fields;
  /// The identity of any batch of the stream that will be passed on. It gives the fields, unless
  /// they are named above, and the step and the period of the ids.
  std::optional<Identity> like;
};

/// A part of a publisher's pool, for you to fill and then publish. Destroying a slot without
/// publishing it returns the memory to the pool. The accessors throw Error once the slot has been
/// published or moved from.
class HEADRACE_API Slot {
 public:
  struct HEADRACE_HIDDEN State;  // Opaque.

  Slot(Slot&& other) noexcept;
  Slot& operator=(Slot&& other) noexcept;
  ~Slot();

  /// The slot's memory, which is not cleared. It is a device pointer if the pool is device memory.
  [[nodiscard]] std::byte* data() const;
  [[nodiscard]] std::size_t size_bytes() const;
  /// Returns the start of a frame, in a slot from `borrow_frames`.
  [[nodiscard]] std::byte* frame(std::size_t index) const;
  /// Returns the start of a part, in a slot from `borrow`.
  [[nodiscard]] std::byte* part(std::size_t index) const;

  /// Attaches a JSON object of up to 64 KiB to every frame, which consumers get from `Batch::meta`.
  /// Empty text stands for none. Throws InputError for any other text.
  void set_meta(std::string_view json);
  /// Attaches one to each frame in turn. Together they may have 1 MiB.
  void set_each_meta(std::vector<std::string> json);
  /// Gives the frames an identity, such as `Identity(batch)` to pass on the results of a batch. The
  /// batch's meta goes on unless you set your own. The missing ranges are blanked as the slot is
  /// sent. Throws InputError unless the identity is for as many frames as the slot has.
  void set_identity(Identity identity);
  /// Makes the slot a request. The result gets the first reply to any of its frames, and later ones
  /// are dropped. It throws Error as soon as no reply can come: if no consumer took the slot, or if
  /// each that did has released it, declined it or been lost.
  [[nodiscard]] std::future<Batch> expect_reply();

 private:
  friend class Publisher;
  explicit Slot(std::unique_ptr<State> state);
  [[nodiscard]] State& held() const;

  std::unique_ptr<State> state_;
};

/// Keeps memory of your own registered with UCX for as long as it lives. The memory must outlive
/// it.
class HEADRACE_API Region {
 public:
  struct HEADRACE_HIDDEN State;  // Opaque.

 private:
  friend class Publisher;
  explicit Region(std::shared_ptr<const State> state) : state_(std::move(state)) {}

  std::shared_ptr<const State> state_;
};

/// A message that is being sent from your own buffers, which must not change until `wait` returns.
/// The destructor waits too, so a call to `send` blocks if you discard its result.
class HEADRACE_API Sending {
 public:
  Sending(Sending&& other) noexcept = default;
  Sending& operator=(Sending&& other) noexcept;
  ~Sending() { wait(); }

  [[nodiscard]] std::uint64_t id() const { return id_; }
  /// Waits until every group has received its copy or has dropped the message. `Publisher::report`
  /// says which happened.
  void wait() const;
  /// Waits for at most `timeout`, and returns false if the buffers are still in use.
  [[nodiscard]] bool wait(std::chrono::nanoseconds timeout) const;

 private:
  friend class Publisher;
  Sending(std::uint64_t id, std::future<void> returned) : id_(id), returned_(std::move(returned)) {}

  std::uint64_t id_;
  std::future<void> returned_;
};

/// Sends frames to subscribers. Its own threads serve the connections, so your code may compute for
/// any length of time between calls. Any number of threads may call it.
class HEADRACE_API Publisher {
 public:
  /// Listens on `host:port`. Port 0 chooses a free port. Throws InputError if the address or the
  /// options cannot be used.
  explicit Publisher(std::string_view listen, PublisherOptions options = {});
  /// Opens no listener. Subscribers connect with an invitation from `invite`.
  explicit Publisher(PublisherOptions options = {});
  Publisher(std::string_view listen, PublisherOptions options, const Declaration& declaration);
  /// Opens no listener.
  Publisher(std::nullopt_t no_listener, PublisherOptions options, const Declaration& declaration);
  Publisher(Publisher&& other) noexcept;
  Publisher& operator=(Publisher&& other) noexcept;
  /// Calls `close`. During stack unwinding it calls `abandon` instead, so that consumers do not
  /// mistake a failure for the end of the stream.
  ~Publisher();

  /// Returns the `host:port` that the publisher listens on. Throws Error if it has no listener.
  [[nodiscard]] std::string address() const;
  /// Returns a line of text that one subscriber can use, once, as its address. It admits whoever
  /// has it, without a token, so keep it secret.
  [[nodiscard]] std::string invite();
  /// Keeps the listener's address under the name in `etcd://host:port/name` until the publisher
  /// closes, as a relay's `output.announce` does. `advertise` is as `output.advertise`.
  void announce(std::string_view url, std::string_view advertise = {});
  /// Waits until `count` consumers have joined, including latest-only consumers and standbys.
  /// Frames that are published before a group has a member count as `no_consumer`.
  void wait_for_consumers(std::size_t count);
  /// Waits for at most `timeout`, and returns whether the consumers have joined.
  [[nodiscard]] bool wait_for_consumers(std::size_t count, std::chrono::nanoseconds timeout);

  /// Borrows room for `count` frames of the type `PublisherOptions::frame`, which lie back to back.
  /// It waits while the pool is full.
  [[nodiscard]] Slot borrow_frames(std::size_t count = 1);
  /// Borrows room for one message of up to 64 parts and 1 GiB. Each part begins at a multiple of
  /// 256 bytes. It waits while the pool is full.
  [[nodiscard]] Slot borrow(const std::vector<ArrayType>& parts);
  /// These two wait for at most `timeout`, and return nothing if there is still no room.
  [[nodiscard]] std::optional<Slot> try_borrow_frames(std::size_t count,
                                                      std::chrono::nanoseconds timeout);
  [[nodiscard]] std::optional<Slot> try_borrow(const std::vector<ArrayType>& parts,
                                               std::chrono::nanoseconds timeout);

  /// Publishes the slot without waiting, and returns the id of its first frame.
  std::uint64_t publish(Slot slot);
  /// Like `publish`, but the slot is sent only when the work now queued on `stream` has finished.
  /// The stream must belong to the publisher's GPU, which must be current on the calling thread.
  std::uint64_t publish_after(Slot slot, CUstream_st* stream);

  /// Publishes one message directly from your own buffers. Each consumer gets a copy.
  Sending send(const std::vector<Array>& parts);
  /// Like `send`, but the buffers are read only when the work now queued on `stream` has finished.
  Sending send_after(const std::vector<Array>& parts, CUstream_st* stream);
  /// Like `send`, with the meta, the identity and the request of a slot from `empty_slot`. With a
  /// `stream`, it is like `send_after`. Missing ranges are sent blank, and your buffers stay as
  /// they are.
  Sending send_with(Slot slot, const std::vector<Array>& parts,
                    std::optional<CUstream_st*> stream = std::nullopt);
  /// Returns a slot without memory, to give meta or an identity to a message in your own buffers,
  /// or to make it a request. It waits while too many messages are queued.
  [[nodiscard]] Slot empty_slot();
  /// Registers memory in advance, so that `send` need not register each buffer that lies within it.
  [[nodiscard]] Region register_memory(const void* data, std::size_t bytes, MemoryKind memory);

  /// Lets consumers reply to every frame that they are sent from now on, and not only to requests.
  /// A consumer stays connected for as long as it holds a batch that it may reply to.
  void expect_replies();
  /// Whether a reply is waiting for room, which only releasing earlier replies can make.
  [[nodiscard]] bool replies_held_up() const;
  /// It needs `expect_replies`. Returns the next reply to a frame that was not a request, or
  /// nothing if `timeout` passes or the publisher is closed and has none left. A reply is a batch
  /// of one message, with the id of the frame that it answers, in the pool's kind of memory.
  /// Replies that you hold or have not taken may together have `pool_bytes`. Beyond that, consumers
  /// wait.
  [[nodiscard]] std::optional<Batch> next_reply(std::chrono::nanoseconds timeout);
  /// Makes the descriptor readable whenever a consumer, room, a reply or the end of a `Sending` may
  /// have come, for as long as `wakeup` lives.
  void wake(const Wakeup& wakeup);

  /// Declares the stream now, as a constructor can. Returns false, and does nothing, if the stream
  /// has been declared or has had frames.
  bool declare(const Declaration& declaration);
  /// Sets the id of the next frame. Ids count from 0 by default. An id that is not above the last
  /// one published counts as a restart, which consumers are told about.
  void set_next_id(std::uint64_t id);
  /// Makes ids rise by `step` from frame to frame, and tells `Sharing::by_id` so. 0 declares that
  /// you set ids which rise unevenly. Without this call, the step is that of the stream that
  /// is passed on, or else 1.
  void set_id_step(std::uint64_t step);
  /// Trades cores for latency, as `latency: low` does in a relay. The publisher's thread then polls
  /// instead of sleeping while it has a consumer, and so do the consumers that join from now on.
  void set_low_latency(bool on);

  /// Delivers what has been published, and then ends the stream. If the publisher has failed, this
  /// throws the error.
  void close();
  /// Like `close`, but frames that are not delivered within `timeout` are dropped and counted.
  void close(std::chrono::nanoseconds timeout);
  /// Disconnects without ending the stream. Consumers are told that the publisher has failed, and
  /// wait for another at its address.
  void abandon();
  /// Like `abandon`, and consumers are also told the first 1,024 bytes of `reason`.
  void abandon_with(std::string_view reason);

  [[nodiscard]] PublisherReport report() const;

 private:
  class HEADRACE_HIDDEN Producer;
  [[nodiscard]] Producer& producer() const;

  std::unique_ptr<Producer> producer_;
};

}  // namespace headrace
