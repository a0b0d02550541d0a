#include "stream2/stream2_outlet.hpp"

#include <algorithm>
#include <atomic>
#include <deque>
#include <utility>

#include "codec/bslz4.hpp"
#include "core/compressed_frame.hpp"
#include "core/guarded.hpp"
#include "core/log.hpp"
#include "core/thread.hpp"
#include "memory/gpu.hpp"
#include "stream2/sender.hpp"
#include "stream2/series_encoder.hpp"
#include "transport/wire/meta.hpp"

namespace headrace {
namespace stream2 {
namespace {

// Frames that may be dropped wait this long for a peer, as ZeroMQ connects in the background.
constexpr Duration kTimeForAPeer = 1s;
constexpr Duration kRoomPollTime = 1ms;
// A backlog with more events than this forgets the acquisitions that have no frames in it.
constexpr std::size_t kMostQueuedEvents = 256;

std::size_t most_image_bytes(const StreamInfo& stream) {
  const std::size_t plain = ArrayType{stream.dtype, stream.shape}.size_bytes();
  return is_compressed(stream) ? bslz4::most_bytes(plain) : plain;
}

class Stream2Outlet final : public Outlet {
 public:
  Stream2Outlet(const Stream2OutputOptions& options, const Stream2OutletContext& context)
      : when_full_(context.when_full),
        // The pool's other holders leave this much.
        backlog_limit_(context.pool.backlog_limit() / 2),
        close_timeout_(context.close_timeout.value_or(30s)),
        encoder_(context.stream, options.start),
        sender_(options.bind, most_image_bytes(context.stream), context.pool.buffer().kind()),
        endpoint_(sender_.endpoint()),
        thread_("hr-stream2", [this, gpu = context.gpu] {
          if (gpu) gpu::use(*gpu);
          send_all();
        }) {}

  ~Stream2Outlet() override {
    hurry(Time::min());
    end(0);
  }

  [[nodiscard]] const std::string& endpoint() const { return endpoint_; }

  void publish(SharedBatch batch) override {
    backlog_.with([&](Backlog& backlog) {
      if (when_full_ == WhenFull::drop && backlog.bytes >= backlog_limit_) {
        count(reason_for_drop(), batch->frames.size());
        backlog.dropped += batch->frames.size();
      } else {
        backlog.add({.batch = std::move(batch)});
      }
    });
    doorbell_.notify();
  }

  void announce(const SharedEvent& event) override {
    if (event->kind == StreamEvent::Kind::change) return;
    backlog_.with([&](Backlog& backlog) {
      // Of two events in a row, the later one also does all that an end would.
      if (backlog.events > kMostQueuedEvents && backlog.items.back().event) {
        backlog.forget(backlog.items.back());
        backlog.items.pop_back();
      }
      backlog.add({.event = event});
    });
    doorbell_.notify();
  }

  void end(std::uint64_t /*lost*/) override {
    ended_ = std::min(ended_.load(), now());
    doorbell_.notify();
  }

  void hurry(Time deadline) override {
    deadline_ = deadline;
    doorbell_.notify();
  }

  [[nodiscard]] bool done() const override { return thread_.done(); }
  void join() override { thread_.join(); }
  [[nodiscard]] GroupLedger ledger() const override { return {{kStream2Group, counts_.get()}}; }

 private:
  using Fate = std::uint64_t GroupCounts::*;

  /// A batch or an event.
  struct Item {
    SharedBatch batch;
    SharedEvent event;
    Time queued;
    /// How many frames `publish` had dropped before it.
    std::uint64_t dropped_before = 0;

    [[nodiscard]] std::uint64_t bytes() const {
      return batch ? batch->memory.range().size : event->acquisition.metadata.size();
    }
  };

  struct Backlog {
    std::deque<Item> items;
    std::uint64_t bytes = 0;
    std::size_t events = 0;
    std::uint64_t dropped = 0;

    void add(Item item) {
      item.queued = now();
      item.dropped_before = dropped;
      bytes += item.bytes();
      events += item.event ? 1 : 0;
      items.push_back(std::move(item));
    }
    void forget(const Item& item) {
      bytes -= item.bytes();
      events -= item.event ? 1 : 0;
    }
  };

  struct Series {
    /// For frames outside an acquisition, the run that they belong to.
    std::optional<std::uint32_t> run;
    /// How many frames had been lost, here and upstream, when it began.
    std::uint64_t lost_before = 0;
    std::uint64_t frames = 0;
  };

  void count(Fate fate, std::uint64_t frames) {
    counts_.with([&](GroupCounts& counts) { counts.*fate += frames; });
  }
  [[nodiscard]] Fate reason_for_drop() const {
    return has_peers_ ? &GroupCounts::no_credit : &GroupCounts::no_consumer;
  }

  void watch_peers() {
    // A viewer that joins in the middle of a series needs its start message too.
    if (sender_.watch_peers()) {
      start_sent_ = false;
      if (ended_.load() == Time::max()) log_.info("the last stream2 peer has left");
    }
    has_peers_ = sender_.has_peers();
  }

  /// Whether the relay is ending, and has waited long enough.
  [[nodiscard]] bool out_of_time(Time time) const {
    return time >= deadline_.load() ||
           time - std::max(ended_.load(), last_progress_) >= close_timeout_;
  }

  [[nodiscard]] bool gives_up(Time queued) {
    const Time time = now();
    if (out_of_time(time)) return true;
    if (has_peers_ || time - queued < kTimeForAPeer) return false;
    if (when_full_ == WhenFull::drop || deadline_.load() != Time::max()) return true;
    if (!std::exchange(told_of_waiting_, true))
      log::info("waiting for a ZeroMQ peer to connect to {}", endpoint_);
    return false;
  }

  /// Sends the series' start message if the peers lack it, and then `message`, if there is one.
  /// Returns false if it gave up.
  bool send(const CborWriter* message, bool is_image, Time queued) {
    std::unique_ptr<ZmqMessage> prepared;
    std::unique_ptr<ZmqMessage> start;
    while (!start_sent_ || message != nullptr) {
      if (gives_up(queued)) return false;
      std::unique_ptr<ZmqMessage>& next = start_sent_ ? prepared : start;
      if (has_peers_ && !next)
        next = sender_.prepare(start_sent_ ? *message : encoder_.start(), start_sent_ && is_image);
      if (has_peers_ && next && sender_.send(*next)) {
        next.reset();
        last_progress_ = now();
        if (std::exchange(start_sent_, true)) break;
      } else {
        sender_.wait(has_peers_ && next, doorbell_, has_peers_ && !next ? kRoomPollTime : 50ms);
        watch_peers();
      }
    }
    return true;
  }

  void end_series(Time queued) {
    if (!std::exchange(in_series_, false) || !start_sent_) return;
    const CborWriter message = encoder_.end();
    send(&message, false, queued);
  }

  /// Begins the series that the encoder has just been given.
  void begin_series(const Series& series, Time queued) {
    series_ = series;
    in_series_ = true;
    start_sent_ = false;
    send(nullptr, false, queued);
  }

  void send_batch(const Item& item) {
    const FrameBatch& batch = *item.batch;
    const std::byte* data = batch.memory.data();
    for (std::size_t i = 0; i < batch.frames.size(); data += batch.frames[i++].size) {
      const FrameInfo& frame = batch.frames[i];
      const std::uint64_t lost = batch.lost_before[i] + item.dropped_before;
      if (!in_series_ || series_.run.value_or(frame.restarts) != frame.restarts) {
        end_series(item.queued);
        encoder_.begin_outside_acquisition(frame);
        begin_series({frame.restarts, lost}, item.queued);
      }
      const std::uint64_t position = series_.frames++ + lost - std::min(lost, series_.lost_before);
      if (gives_up(item.queued)) {
        count(reason_for_drop(), 1);
        continue;
      }
      const CborWriter message =
          encoder_.image(frame, data, meta_of_frame(batch.meta, i, batch.frames.size()), position);
      if (!sender_.can_hold(message)) {
        count(&GroupCounts::declined, 1);
      } else {
        count(send(&message, true, item.queued) ? &GroupCounts::delivered : reason_for_drop(), 1);
      }
    }
  }

  /// Waits until the peers' hosts have everything. ZeroMQ's own lingering would not tell how much
  /// it had discarded, and can drop the last few kilobytes for a slow peer.
  void flush() {
    std::uint64_t before = UINT64_MAX;
    while (!out_of_time(now())) {
      watch_peers();
      const std::uint64_t bytes = sender_.bytes_on_the_way();
      // ZeroMQ's thread may be between its queue and the kernel, so one look is not enough.
      if (bytes == 0 && before == 0) return;
      if (std::exchange(before, bytes) != bytes) last_progress_ = now();
      sender_.wait(false, doorbell_, 10ms);
    }
    counts_.with([&](GroupCounts& counts) {
      counts.unconfirmed = sender_.queued_images();
      counts.delivered -= counts.unconfirmed;
    });
  }

  void send_all() {
    for (;;) {
      const bool ended = ended_.load() != Time::max();
      Item item;
      backlog_.with([&](Backlog& backlog) {
        if (backlog.items.empty()) return;
        backlog.forget(backlog.items.front());
        item = std::move(backlog.items.front());
        backlog.items.pop_front();
      });
      watch_peers();
      if (item.batch) {
        send_batch(item);
      } else if (item.event && item.event->kind == StreamEvent::Kind::start) {
        end_series(item.queued);
        encoder_.begin(item.event->acquisition);
        begin_series({.lost_before = item.event->lost_before + item.dropped_before}, item.queued);
      } else if (item.event) {
        end_series(item.queued);
      } else if (ended) {
        break;
      } else if (in_series_ && !start_sent_ && has_peers_ && !out_of_time(now())) {
        send(nullptr, false, Time());
      } else {
        sender_.wait(false, doorbell_, 1s);
      }
    }
    end_series(Time());
    flush();
  }

  WhenFull when_full_;
  std::uint64_t backlog_limit_;
  Duration close_timeout_;
  Doorbell doorbell_;
  Guarded<Backlog> backlog_;
  Guarded<GroupCounts> counts_;
  std::atomic<Time> deadline_{Time::max()};
  std::atomic<Time> ended_{Time::max()};
  std::atomic<bool> has_peers_{false};

  // Only the thread uses these.
  SeriesEncoder encoder_;
  Sender sender_;
  Series series_;
  bool in_series_ = false;
  bool start_sent_ = false;
  bool told_of_waiting_ = false;
  Time last_progress_;
  log::Throttle log_{log::Logger(), 10, 10s};

  std::string endpoint_;
  NamedThread thread_;
};

}  // namespace
}  // namespace stream2

std::unique_ptr<Outlet> open_stream2_outlet(const Stream2OutputOptions& options,
                                            const Stream2OutletContext& context) {
  auto outlet = std::make_unique<stream2::Stream2Outlet>(options, context);
  const HostPort bound = stream2::parse_endpoint(outlet->endpoint());
  if (!bound.numeric || !bound.numeric->is_loopback()) {
    log::warn(
        "anyone who can reach {} can take the frames of the stream2 output and hold it up, since "
        "ZeroMQ has no token; bind it to 127.0.0.1, or to a trusted network",
        outlet->endpoint());
  }
  log::info("stream2 output on {}", outlet->endpoint());
  return outlet;
}

}  // namespace headrace
