#include "headrace/publisher.hpp"

#include <fmt/ranges.h>

#include <algorithm>
#include <mutex>
#include <thread>
#include <utility>

#include "core/doorbell.hpp"
#include "core/fail.hpp"
#include "core/guarded.hpp"
#include "core/headroom.hpp"
#include "core/log.hpp"
#include "core/polling.hpp"
#include "core/spare_fields.hpp"
#include "core/units.hpp"
#include "discovery/advertised_address.hpp"
#include "discovery/announcer.hpp"
#include "transport/publish/identity/blanker.hpp"
#include "transport/publish/identity/labeller.hpp"
#include "transport/publish/outgoing_batch.hpp"
#include "transport/publish/reply_inbox.hpp"
#include "transport/publish/reuse_chooser.hpp"
#include "transport/publish/slot.hpp"
#include "transport/publish/user_buffers.hpp"
#include "transport/wire/message_layout.hpp"
#include "transport/wire/meta.hpp"
#include "transport/wire/protocol.hpp"

namespace headrace {

struct Region::State {
  ucx::Registration registration;
};

namespace {

// Small messages take little of the pool, and messages in user buffers take none, so the number of
// queued batches needs a limit of its own. Each KiB of meta counts as one more batch.
constexpr std::uint64_t kMaxQueued = 65536;
constexpr std::size_t kDefaultBatchBytes = 2 * kMiB;
constexpr Duration kPollPeriod = 20ms;

HubOptions hub_options(const std::optional<Address>& listen, const PublisherOptions& options,
                       const StreamDescription& description, const log::Logger& log) {
  HubOptions hub{.listen = listen,
                 .stream = {.varies = true},
                 .origin = description.origin,
                 .whole_slots = true,
                 .takes_replies = true,
                 .when_full = options.when_full,
                 .close_timeout = options.close_timeout,
                 .memory = options.memory,
                 .pool_bytes = options.pool_bytes,
                 .devices = options.devices,
                 .rails = options.rails,
                 .token = options.token,
                 .require = options.require,
                 .max_consumers = options.max_consumers,
                 .log = log};
  std::uint64_t unit = protocol::kAlignment;
  if (const auto& frame = options.frame) {
    unit = MessageLayout({*frame}).bytes;
    if (unit == 0) reject("`frame` has no elements; leave it unset for messages that may be empty");
    hub.stream = {frame->dtype, frame->shape};
  }
  hub.stream.fields = description.fields;
  hub.stream.marks_invalid = description.marks_invalid;
  if (options.pool_bytes < unit) reject("pool_bytes must be at least {}", format_size(unit));
  if (options.max_consumers == 0 || options.max_consumers > protocol::kMaxConsumers) {
    reject("max_consumers must be from 1 to {}", protocol::kMaxConsumers);
  }
  hub.batch_bytes = std::max(unit, std::min(kDefaultBatchBytes, options.pool_bytes / 16));
  if (options.memory == MemoryKind::automatic) {
    hub.memory = gpu::best_memory(gpu::open_if_usable(options.gpu));
  }
  if (hub.memory != MemoryKind::host) hub.gpu = gpu::open(options.gpu).index;
  return hub;
}

gpu::Event event_on(CUstream_st* stream) {
  gpu::Event event;
  event.record(stream);
  return event;
}

/// A batch that counts towards kMaxQueued for as long as the hub has it.
struct QueuedBatch {
  using Counter = std::shared_ptr<std::atomic<std::uint64_t>>;

  QueuedBatch(FrameBatch queued, Counter all) : batch(std::move(queued)), counter(std::move(all)) {
    *counter += weight;
  }
  QueuedBatch(QueuedBatch&&) = delete;
  ~QueuedBatch() {
    *counter -= weight;
    recycle_fields(batch.frames);
  }

  FrameBatch batch;
  Counter counter;
  std::uint64_t weight = 1 + meta_bytes(batch.meta) / kKiB;
};

}  // namespace

class Publisher::Producer {
 public:
  Producer(const std::optional<Address>& listen, PublisherOptions options,
           const Declaration& declaration)
      : options_(std::move(options)),
        labeller_(options_, declaration, log_),
        hub_(Hub::open(hub_options(listen, options_, labeller_.description(), log_))) {
    if (options_.frame) frame_arrays_ = {{0, *options_.frame}};
  }

  ~Producer() {
    if (closed_) return;
    try {
      if (std::uncaught_exceptions() > exceptions_at_start_) {
        abandon("an exception destroyed the publisher");
      } else {
        close(std::nullopt);
      }
    } catch (const std::exception& error) {
      log_(log::Level::warning, "the publisher failed: {}", message_of(error));
    }
  }

  [[nodiscard]] Hub& hub() const { return *hub_; }

  [[nodiscard]] std::uint64_t published() const { return published_; }

  void set_low_latency(bool on) {
    const std::string shortage = shortage_of_cores("this publisher", 1, usable_cores());
    if (on && !shortage.empty()) log_(log::Level::warning, "{}", shortage);
    hub_->set_low_latency(on);
  }

  void announce(std::string_view url, std::string_view advertise) {
    const auto chosen =
        advertise.empty() ? std::nullopt : std::optional(parse_advertised(advertise));
    const HostPort address = advertised_address(hub_->address(), hub_->context(), chosen);
    const std::scoped_lock lock(order_);
    check_open();
    if (announcer_) reject("this publisher is announced already");
    const EtcdUrl where = EtcdUrl::parse(url);
    hub_->set_announced(where.name);
    announcer_ = std::make_unique<Announcer>(where, address, log_);
  }

  void check_open() {
    if (closed_) fail("this publisher is closed");
    if (hub_->done()) join();
  }

  std::optional<Slot> borrow_frames(std::size_t count, Time deadline) {
    if (!options_.frame) reject("borrow_frames needs PublisherOptions::frame; or use `borrow`");
    if (count == 0) reject("a slot has at least one frame");
    return borrow(count, options_.frame->size_bytes(), {}, deadline);
  }

  std::optional<Slot> borrow(const std::vector<ArrayType>& types, Time deadline) {
    MessageLayout layout = lay_out(types);
    return borrow(1, layout.bytes, std::move(layout.parts), deadline);
  }

  std::uint64_t publish(Slot slot, std::optional<gpu::Event> filled,
                        const std::shared_ptr<UserBuffers>& user_buffers = nullptr) {
    Slot::State& state = slot.held();
    if (state.hub != hub_) reject("this slot was borrowed from another publisher");
    if (options_.frame && state.frame_bytes == 0)
      reject("a slot from `empty_slot` has no memory; give it to `send_with`");
    if (state.reuse) {
      chooser_.with([&](ReuseChooser& chooser) {
        chooser.record(*state.reuse, state.memory.range().size, now() - state.borrowed);
      });
    }
    if (state.identity) {
      state.identity->meta_given = state.meta_given;
      if (!state.meta_given) state.meta = std::move(state.identity->meta);
    }
    const auto queued = std::make_shared<QueuedBatch>(
        FrameBatch{
            std::move(state.memory),
            std::vector<FrameInfo>(state.frames, {.size = state.frame_bytes, .parts = state.parts}),
            std::vector<std::uint64_t>(state.frames), std::move(state.meta)},
        queued_);
    OutgoingBatch outgoing{.batch = {queued, &queued->batch},
                           .user_buffers = user_buffers,
                           .request = std::move(state.request)};

    const std::scoped_lock lock(order_);
    check_open();
    labeller_.label(state.identity ? *state.identity : no_identity_,
                    options_.frame ? frame_arrays_ : state.parts, queued->batch, outgoing);
    share_description();
    const FrameInfo& front = queued->batch.frames.front();
    if (const auto blank = outgoing.blank; blank && user_buffers) {
      send_blanks_for(*user_buffers, front.missing, *blank, hub_->context());
      outgoing.blank.reset();
    }
    const std::uint64_t first = front.id;
    published_ += state.frames;
    hub_->post(std::move(outgoing), filled ? std::move(filled) : std::move(state.filled));
    return first;
  }

  std::optional<Batch> next_reply(Time deadline) {
    if (!hub_->replies().expects_all())
      reject("only requests get replies; {}", kHowToExpectReplies);
    std::optional<Batch> reply = hub_->replies().next(deadline);
    if (!reply && hub_->done() && !closed_) join();  // This throws what ended the hub.
    return reply;
  }

  Slot empty_slot() { return unwrap(borrow(1, 0, {}, Time::max())); }

  Sending send(Slot slot, const std::vector<Array>& arrays, std::optional<gpu::Event> filled) {
    Slot::State& state = slot.held();
    if (state.frame_bytes > 0)
      reject("`send_with` takes a slot from `empty_slot`, not a borrowed one");
    const std::vector<ArrayType> types = types_of(arrays);
    MessageLayout layout = lay_out(types);
    auto user_buffers = std::make_shared<UserBuffers>();
    for (std::size_t i = 0; i < arrays.size(); ++i) {
      const Bytes bytes{static_cast<const std::byte*>(arrays[i].data), types[i].size_bytes()};
      if (bytes.empty()) continue;
      user_buffers->segments.push_back({layout.parts.empty() ? 0 : layout.parts[i].offset, bytes,
                                        registration_of(bytes, arrays[i].memory)});
    }
    std::future<void> returned = user_buffers->returned.get_future();
    state.parts = std::move(layout.parts);
    state.frame_bytes = layout.bytes;
    return {publish(std::move(slot), std::move(filled), user_buffers), std::move(returned)};
  }

  std::shared_ptr<const Region::State> register_memory(Bytes bytes, MemoryKind memory) {
    auto region = std::make_shared<const Region::State>(Region::State{registered(bytes, memory)});
    regions_.with([&](Regions& regions) {
      std::erase_if(regions, [](const auto& known) { return known.expired(); });
      regions.emplace_back(region);
    });
    return region;
  }

  bool declare(const Declaration& declaration) {
    const std::scoped_lock lock(order_);
    const bool declared = labeller_.declare(declaration, options_.frame);
    share_description();
    return declared;
  }

  void set_next_id(std::uint64_t id) {
    const std::scoped_lock lock(order_);
    labeller_.set_next_id(id);
  }

  void set_id_step(std::uint64_t step) {
    const std::scoped_lock lock(order_);
    labeller_.set_id_step(step);
    share_description();
  }

  void close(std::optional<Duration> timeout) {
    if (timeout) hub_->hurry(deadline_after(*timeout));
    {
      const std::scoped_lock lock(order_);
      stop_taking_frames();
      hub_->end(labeller_.lost_at_end());
    }
    join();
  }

  void abandon(std::string_view reason) {
    {
      const std::scoped_lock lock(order_);
      stop_taking_frames();
    }
    hub_->abandon(std::string(reason));
    join();
  }

  /// Unwraps the result of a wait that had no deadline.
  static Slot unwrap(std::optional<Slot> slot) {
    if (!slot) fail("no slot came free");
    return std::move(*slot);
  }

 private:
  using Regions = std::vector<std::weak_ptr<const Region::State>>;

  [[nodiscard]] MessageLayout lay_out(const std::vector<ArrayType>& types) const {
    MessageLayout layout(types);
    if (!options_.frame) return layout;
    if (types != std::vector{*options_.frame}) {
      reject("each frame of this stream is one [{}] {}; leave `frame` unset for messages that vary",
             fmt::join(options_.frame->shape, ", "), name_of(options_.frame->dtype));
    }
    layout.parts.clear();
    return layout;
  }

  std::optional<Slot> borrow(std::size_t frames, std::uint64_t frame_bytes, std::vector<Part> parts,
                             Time deadline) {
    const std::uint64_t stride =
        options_.frame ? frame_bytes : round_up(frame_bytes, protocol::kAlignment);
    if (Wide{frames} * stride > options_.pool_bytes) {
      reject("{} x {} does not fit the pool of {}; raise pool_bytes, or `send` from a buffer",
             frames, format_size(frame_bytes), format_size(options_.pool_bytes));
    }
    const std::optional<Reuse> reuse = choose_reuse(frames * stride);
    const Time began = now();
    for (Duration timeout{};; timeout = std::min(kPollPeriod, deadline - now())) {
      check_open();
      if (*queued_ >= kMaxQueued) {
        std::this_thread::sleep_for(std::min<Duration>(timeout, 1ms));
      } else if (auto lease = hub_->pool().borrow(1, frames * stride, timeout,
                                                  reuse.value_or(Reuse::lowest))) {
        return Slot(std::make_unique<Slot::State>(Slot::State{hub_, std::move(*lease), frames,
                                                              frame_bytes, std::move(parts), reuse,
                                                              reuse ? now() : Time()}));
      }
      hub_->make_room();
      if (now() - began > 2s) warn_if_fragmented(frames * stride);
      if (now() >= deadline) return std::nullopt;
    }
  }

  std::optional<Reuse> choose_reuse(std::uint64_t bytes) {
    if (bytes < ReuseChooser::kSmallestSlot || hub_->pool().buffer().kind() == MemoryKind::device)
      return std::nullopt;
    return chooser_.with([](const ReuseChooser& chooser) { return chooser.next(); });
  }

  void warn_if_fragmented(std::uint64_t wanted) {
    if (wanted == 0 || hub_->pool().free_bytes() < wanted) return;
    const std::scoped_lock lock(order_);
    if (!warning_.due()) return;
    log_(log::Level::warning,
         "waiting for a slot of {}: the pool has that much free, but frames that consumers hold "
         "split it into smaller ranges; raise pool_bytes",
         format_size(wanted));
  }

  [[nodiscard]] ucx::Registration registered(Bytes bytes, MemoryKind memory) const {
    if (bytes.data() == nullptr || bytes.empty()) reject("a buffer is null or empty");
    hub_->context().require_support_for(memory);
    return {hub_->context(), bytes, memory};
  }

  ucx::Registration registration_of(Bytes bytes, MemoryKind memory) {
    const auto region = regions_.with([&](Regions& regions) {
      for (const auto& known : regions) {
        if (auto live = known.lock(); live && live->registration.covers(bytes)) return live;
      }
      return std::shared_ptr<const Region::State>();
    });
    return region ? region->registration : registered(bytes, memory);
  }

  void share_description() {
    if (labeller_.take_changed()) hub_->describe(labeller_.description());
  }

  void stop_taking_frames() {
    closed_ = true;
    if (announcer_) announcer_->withdraw();
  }

  void join() {
    const std::scoped_lock lock(joining_);
    hub_->join();
  }

  PublisherOptions options_;
  log::Logger log_{options_.log};
  Labeller labeller_;  // `order_` guards it.
  std::shared_ptr<Hub> hub_;
  std::vector<Part> frame_arrays_;
  const Identity::State no_identity_{};
  int exceptions_at_start_ = std::uncaught_exceptions();
  QueuedBatch::Counter queued_ = std::make_shared<std::atomic<std::uint64_t>>(0);
  Guarded<Regions> regions_;
  Guarded<ReuseChooser> chooser_;
  std::atomic<std::uint64_t> published_{0};
  std::atomic<bool> closed_{false};
  std::mutex joining_;

  std::mutex order_;
  std::unique_ptr<Announcer> announcer_;
  Ticker warning_{1min};
};

Publisher::Publisher(std::string_view listen, PublisherOptions options)
    : Publisher(listen, std::move(options), {}) {}
Publisher::Publisher(PublisherOptions options) : Publisher(std::nullopt, std::move(options), {}) {}
Publisher::Publisher(std::string_view listen, PublisherOptions options,
                     const Declaration& declaration)
    : producer_(
          std::make_unique<Producer>(Address::parse(listen), std::move(options), declaration)) {}
Publisher::Publisher(std::nullopt_t no_listener, PublisherOptions options,
                     const Declaration& declaration)
    : producer_(std::make_unique<Producer>(no_listener, std::move(options), declaration)) {}
Publisher::Publisher(Publisher&& other) noexcept = default;
Publisher& Publisher::operator=(Publisher&& other) noexcept = default;
Publisher::~Publisher() = default;

Publisher::Producer& Publisher::producer() const {
  if (!producer_) fail("this publisher has been moved from");
  return *producer_;
}

std::string Publisher::address() const { return producer().hub().address().text(); }

std::string Publisher::invite() {
  producer().check_open();
  return producer().hub().invite();
}

void Publisher::announce(std::string_view url, std::string_view advertise) {
  producer().announce(url, advertise);
}

void Publisher::wait_for_consumers(std::size_t count) {
  static_cast<void>(wait_for_consumers(count, Duration::max()));
}

bool Publisher::wait_for_consumers(std::size_t count, std::chrono::nanoseconds timeout) {
  for (const Time deadline = deadline_after(timeout); producer().hub().consumers() < count;) {
    producer().check_open();
    if (now() >= deadline) return false;
    std::this_thread::sleep_for(std::min<Duration>(5ms, deadline - now()));
  }
  return true;
}

Slot Publisher::borrow_frames(std::size_t count) {
  return Producer::unwrap(producer().borrow_frames(count, Time::max()));
}
Slot Publisher::borrow(const std::vector<ArrayType>& parts) {
  return Producer::unwrap(producer().borrow(parts, Time::max()));
}
std::optional<Slot> Publisher::try_borrow_frames(std::size_t count,
                                                 std::chrono::nanoseconds timeout) {
  return producer().borrow_frames(count, deadline_after(timeout));
}
std::optional<Slot> Publisher::try_borrow(const std::vector<ArrayType>& parts,
                                          std::chrono::nanoseconds timeout) {
  return producer().borrow(parts, deadline_after(timeout));
}

std::uint64_t Publisher::publish(Slot slot) {
  return producer().publish(std::move(slot), std::nullopt);
}
std::uint64_t Publisher::publish_after(Slot slot, CUstream_st* stream) {
  return producer().publish(std::move(slot), event_on(stream));
}
Sending Publisher::send(const std::vector<Array>& parts) { return send_with(empty_slot(), parts); }
Sending Publisher::send_after(const std::vector<Array>& parts, CUstream_st* stream) {
  return send_with(empty_slot(), parts, stream);
}
Sending Publisher::send_with(Slot slot, const std::vector<Array>& parts,
                             std::optional<CUstream_st*> stream) {
  return producer().send(std::move(slot), parts,
                         stream ? std::optional(event_on(*stream)) : std::nullopt);
}
Slot Publisher::empty_slot() { return producer().empty_slot(); }
Region Publisher::register_memory(const void* data, std::size_t bytes, MemoryKind memory) {
  return Region(producer().register_memory({static_cast<const std::byte*>(data), bytes}, memory));
}

std::optional<Batch> Publisher::next_reply(std::chrono::nanoseconds timeout) {
  return producer().next_reply(deadline_after(timeout));
}
void Publisher::expect_replies() { producer().hub().replies().expect_all(); }
bool Publisher::replies_held_up() const { return producer().hub().replies().held_up(); }
void Publisher::wake(const Wakeup& wakeup) { producer().hub().wake(wakeup); }

bool Publisher::declare(const Declaration& declaration) { return producer().declare(declaration); }
void Publisher::set_next_id(std::uint64_t id) { producer().set_next_id(id); }
void Publisher::set_id_step(std::uint64_t step) { producer().set_id_step(step); }
void Publisher::set_low_latency(bool on) { producer().set_low_latency(on); }
void Publisher::close() { producer().close(std::nullopt); }
void Publisher::close(std::chrono::nanoseconds timeout) { producer().close(timeout); }
void Publisher::abandon() { producer().abandon({}); }
void Publisher::abandon_with(std::string_view reason) { producer().abandon(reason); }

PublisherReport Publisher::report() const {
  Hub& hub = producer().hub();
  Hub::Status status = hub.status();
  return {producer().published(), hub.consumers(), std::move(status.groups),
          hub.pool().buffer().size() - hub.pool().free_bytes(), status.quarantined};
}

}  // namespace headrace
