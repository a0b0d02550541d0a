#include "transport/publish/hub.hpp"

#include <algorithm>
#include <atomic>
#include <deque>
#include <random>
#include <thread>

#include "core/at_exit.hpp"
#include "core/fail.hpp"
#include "core/headroom.hpp"
#include "core/polling.hpp"
#include "core/spinner.hpp"
#include "core/units.hpp"
#include "core/wakeups.hpp"
#include "transport/publish/acceptor.hpp"
#include "transport/publish/consumer_registry.hpp"
#include "transport/publish/gathering.hpp"
#include "transport/publish/identity/blanker.hpp"
#include "transport/ucx/capabilities.hpp"

namespace headrace {
namespace {

// With WhenFull::drop, frames wait this long for credit. That covers a consumer's brief pause, and
// is too short to build up lag.
constexpr Duration kMaxCreditWait = 100ms;
constexpr std::uint64_t kLeastRoomToGather = 64 * kMiB;
constexpr std::uint64_t kMaxBatchesWaiting = 8192;
// After the closing deadline, consumers get this long to receive the End. Latest-only consumers
// never get longer than this.
constexpr Duration kEndGracePeriod = 1s;

std::uint64_t random_id() {
  std::random_device random;
  return std::uint64_t{random()} << 32U | random();
}

ucx::Context context_for(const HubOptions& options) {
  ucx::Network network = options.listen ? ucx::Network::of(*options.listen) : ucx::Network{};
  network.devices = options.devices;
  network.rails = options.rails;
  ucx::Context context(network);
  if (options.listen) require_reachable(context);
  return context;
}

class UcxHub final : public Hub {
 public:
  explicit UcxHub(HubOptions options)
      : options_(std::move(options)),
        context_(context_for(options_)),
        pool_(context_, options_.memory, options_.pool_bytes),
        replies_(options_.memory, options_.pool_bytes, options_.gpu.value_or(0), shared_doorbell_),
        state_{random_id(),
               options_.stream,
               options_.batch_bytes,
               options_.whole_slots,
               options_.when_full,
               options_.require,
               pool_,
               options_.takes_replies ? &replies_ : nullptr,
               SharedDescription(options_.stream, options_.origin)},
        acceptor_(context_, pool_,
                  {options_.listen,
                   options_.token,
                   options_.max_consumers,
                   options_.gpu,
                   options_.log,
                   {[this](protocol::Welcome& welcome) { state_.description.fill(welcome); },
                    options_.memory, options_.gpu, options_.require}},
                  doorbell_),
        registry_(state_, acceptor_, options_.log),
        thread_("hr-publish", [this] { serve(); }) {}

  ~UcxHub() override { UcxHub::abandon({}); }

  void publish(SharedBatch batch) override {
    post({.batch = std::move(batch), .id_step = options_.origin.id_step}, std::nullopt);
  }
  void post(OutgoingBatch outgoing, std::optional<gpu::Event> filled) override {
    inbox_.with([&](Inbox& inbox) {
      if (!inbox.shut) inbox.posted.push_back({std::move(outgoing), std::move(filled)});
      // This batch will replace the frames kept for latest-only consumers anyway.
      inbox.room_wanted = false;
    });
    doorbell_.notify();
  }
  void announce(const SharedEvent& event) override {
    inbox_.with([&](Inbox& inbox) {
      if (!inbox.shut) inbox.posted.push_back({.event = event});
    });
    doorbell_.notify();
  }
  void end(std::uint64_t lost) override {
    inbox_.with([&](Inbox& inbox) { inbox.end = lost; });
    doorbell_.notify();
  }
  void end_in_failure(std::uint64_t lost, std::string reason, bool cut_short) override {
    note_failure(std::move(reason));
    state_.cut_short = cut_short;
    end(lost);
  }
  void hurry(Time deadline) override { signal(deadline_, deadline); }
  void describe(const StreamDescription& description) override {
    state_.description.set(description);
  }
  void set_low_latency(bool on) override { signal(state_.low_latency, on); }
  void set_announced(const std::string& name) override { state_.announced.set(name); }
  void make_room() override {
    inbox_.with([](Inbox& inbox) { inbox.room_wanted = true; });
    doorbell_.notify();
  }
  void abandon(std::string reason) override {
    note_failure(std::move(reason));
    signal(abandoned_, true);
  }

  [[nodiscard]] bool done() const override { return thread_.done(); }
  void join() override { thread_.join(); }
  ReplyInbox& replies() override { return replies_; }
  void wake(const Wakeup& wakeup) override { wakeups_.add(wakeup); }
  FramePool& pool() override { return pool_.frames(); }
  [[nodiscard]] const ucx::Context& context() const override { return context_; }
  [[nodiscard]] Address address() const override {
    const std::optional<Address>& address = acceptor_.address();
    if (!address) fail("this publisher has no listener; give it an address, or use `invite`");
    return *address;
  }
  std::string invite() override { return acceptor_.invite(); }
  [[nodiscard]] std::size_t consumers() const override { return consumers_; }
  [[nodiscard]] Status status() const override { return status_.get(); }

 private:
  /// A batch, or else an event.
  struct Posted {
    OutgoingBatch outgoing{};
    std::optional<gpu::Event> filled{};
    SharedEvent event{};
  };
  struct Inbox {
    std::vector<Posted> posted;
    std::optional<std::uint64_t> end;
    bool room_wanted = false;
    bool shut = false;
  };

  template <typename T>
  void signal(std::atomic<T>& flag, T value) {
    flag = value;
    doorbell_.notify();
  }

  /// The first failure is kept, since later ones tend to be its consequences.
  void note_failure(std::string reason) {
    failure_.with([&](std::string& failure) {
      if (failure.empty()) failure = std::move(reason);
    });
  }

  void serve() {
    const AtExit conclude([&] { shut_down(); });
    try {
      distribute();
    } catch (const std::exception& error) {
      abandon(message_of(error));
      throw;
    }
  }

  void distribute() {
    if (options_.gpu) gpu::use(*options_.gpu);
    Ticker sharing(20ms);
    Ticker sweeping(100ms);
    for (Time time = now(); !abandoned_ && !finished(time); time = now()) {
      replies_await_gpu_ = replies_.poll();
      bool worked = registry_.poll(time, published_, end_.has_value());
      consumers_ = registry_.members();
      worked |= take_inbox(time);
      worked |= serve_groups(time);
      if (sweeping.due(time)) pool_.sweep();
      if (!worked || sharing.due(time)) share_status();
      if (wakeups_.any()) notify_wakeups(worked);
      if (!worked) sleep(time);
    }
  }

  /// A producer that finds no room wakes this thread. Waking the producer in turn without a reason
  /// would keep both busy.
  void notify_wakeups(bool worked) {
    const std::uint64_t free = pool().free_bytes();
    if (std::exchange(last_free_, free) != free || worked) wakeups_.notify();
  }

  /// Runs however the thread ends, so that every frame is counted and every user buffer is
  /// released.
  void shut_down() {
    inbox_.with([&](Inbox& inbox) {
      inbox.shut = true;
      std::ranges::move(std::exchange(inbox.posted, {}), std::back_inserter(unfilled_));
    });
    drop_unfilled();
    if (abandoned_) registry_.cut_off(failure_.get());
    registry_.clear();
    consumers_ = 0;
    acceptor_.shut();
    pool_.sweep();
    share_status();
    replies_.shut();
    wakeups_.notify();
  }

  void drop_unfilled() {
    for (const Posted& posted : std::exchange(unfilled_, {})) {
      if (posted.event) {
        log_event(*posted.event);
        continue;
      }
      published_ += posted.outgoing.frames();
      for (auto& [name, group] : registry_.groups()) group.count_unfilled(posted.outgoing.frames());
    }
  }

  bool take_inbox(Time time) {
    inbox_.with([&](Inbox& inbox) {
      std::ranges::move(inbox.posted, std::back_inserter(unfilled_));
      inbox.posted.clear();
      if (inbox.end && !end_) {
        last_progress_ = ended_at_ = time;
        failure_at_end_ = failure_.get();
      }
      end_ = inbox.end;
      room_wanted_ = std::exchange(inbox.room_wanted, false);
    });
    const std::uint64_t before = published_;
    for (; !unfilled_.empty(); unfilled_.pop_front()) {
      auto& [outgoing, filled, event] = unfilled_.front();
      if (event) {
        log_event(*event);
        continue;
      }
      if (filled && !filled->done()) break;
      if (const auto blank = std::exchange(outgoing.blank, std::nullopt)) {
        filled = blanker_.blank(*outgoing.batch, *blank, options_.memory);
        if (filled) break;
      }
      offer(outgoing, time);
    }
    return published_ != before;
  }

  void log_event(const StreamEvent& event) {
    state_.events.append(event);
    state_.lost_upstream = std::max(state_.lost_upstream, event.lost_before);
    if (event.kind == StreamEvent::Kind::change) state_.description.set_stages(event.stages);
  }

  void offer(OutgoingBatch& outgoing, Time time) {
    outgoing.among_events = state_.events.newest();
    state_.lost_upstream = outgoing.batch->lost_before.back();
    if (outgoing.restarts_before_stream > 0) registry_.begin_at(outgoing.restarts_before_stream);
    if (const std::uint32_t restarts = outgoing.batch->frames.back().restarts;
        restarts != state_.restarts) {
      registry_.announce_restart(restarts);
    }
    published_ += outgoing.frames();
    position_ += std::max(outgoing.batch->memory.range().size,
                          pool().backlog_limit() / kMaxBatchesWaiting + 1);
    outgoing.position = position_;
    for (auto& [name, group] : registry_.groups()) group.offer(outgoing, pool(), time);
    last_progress_ = time;
    gathering_.count_batch(outgoing.batch->memory.range().size);
  }

  [[nodiscard]] Time deadline() const {
    const Time hurried = deadline_;
    return end_ ? std::min(hurried, last_progress_ + options_.close_timeout) : hurried;
  }

  bool serve_groups(Time time) {
    const bool overdue = overdue_at_ || time >= deadline();
    if (overdue && end_) {
      overdue_at_ = overdue_at_.value_or(time);
      drop_unfilled();
    }
    const bool last = end_ && unfilled_.empty();
    bool moved = false;
    std::uint64_t answered = 0;
    for (auto& [name, group] : registry_.groups()) {
      moved |= group.dispatch(time, last);
      registry_.warn_of_oversized(name, group);
      registry_.warn_of_idle_shard(name, group);
      if (group.is_latest_only() ? room_wanted_ : overdue) {
        group.drop_waiting(Time::max(), 0);
      } else if (!group.is_latest_only() && options_.when_full == WhenFull::drop) {
        // All groups drop at the same position in the stream, so together they keep no more of the
        // pool than one of them could.
        group.drop_waiting(time - kMaxCreditWait,
                           position_ - std::min(position_, pool().backlog_limit()));
      }
      group.send_events(state_.events.newest(), time, last);
      if (last) group.end_if_drained(end_.value_or(0), failure_at_end_);
      if (group.is_latest_only()) continue;
      answered += group.counts().delivered + group.counts().declined;
      if (group.has_members() || !last) last_needed_ = time;
    }
    registry_.forget_sent_events();
    if (std::exchange(answered_, answered) != answered) last_progress_ = time;
    return moved;
  }

  bool finished(Time time) {
    if (!end_ || !unfilled_.empty()) return false;
    const bool joining =
        registry_.links().size() > registry_.members() || registry_.awaits_return();
    return (registry_.links().empty() && !joining) ||
           time - kEndGracePeriod > overdue_at_.value_or(time) ||
           (!joining && time - kEndGracePeriod > std::max(last_needed_, ended_at_));
  }

  void sleep(Time time) {
    std::vector<ucx::Worker*> workers;
    // A backlog's timeouts all expire within kMaxCreditWait of the last progress, so the thread
    // wakes frequently only for a little longer than that.
    bool timers = time - last_progress_ < 2 * kMaxCreditWait &&
                  std::ranges::any_of(
                      registry_.groups(),
                      [](const auto& entry) {
                        return entry.second.has_backlog() && !entry.second.is_latest_only();
                      });
    for (ConsumerLink& link : registry_.links()) {
      workers.push_back(&link.channel().worker());
      timers |= link.channel().bytes_in_flight() > 0;
    }
    const Duration longest = timers ? 1ms : 100ms;
    const Polling polling(state_.low_latency && !workers.empty(), &options_.log);
    // Nothing may be waiting for this thread: no frames for credit, and no producer for room or for
    // a reply.
    if (gathering_.pays(time) && !timers && !state_.low_latency && !end_ && unfilled_.empty() &&
        pool().free_bytes() > kLeastRoomToGather && !replies_.used())
      return std::this_thread::sleep_for(Gathering::kSleep);
    // The GPU cannot wake this thread, so the events of unfilled batches are polled.
    ucx::sleep_on(doorbell_, workers,
                  unfilled_.empty() && !replies_await_gpu_ ? longest : poll_period(50us));
  }

  void share_status() {
    status_.with([&](Status& status) {
      if (auto connections = registry_.take_connections())
        status.connections = std::move(*connections);
      status.quarantined = pool_.quarantined();
      status.turnaround = state_.turnaround;
      for (const auto& [name, group] : registry_.groups()) {
        status.groups[name] = group.counts();
        status.before_joining[name] = group.before_joining();
      }
    });
  }

  HubOptions options_;
  ucx::Context context_;
  SharedPool pool_;
  // Replies that the user holds share the doorbell, and may outlive the hub.
  std::shared_ptr<Doorbell> shared_doorbell_ = std::make_shared<Doorbell>();
  ReplyInbox replies_;
  HubState state_;

  Doorbell& doorbell_ = *shared_doorbell_;
  Wakeups wakeups_;
  Guarded<Inbox> inbox_;
  Guarded<Status> status_;
  Guarded<std::string> failure_;
  std::atomic<Time> deadline_{Time::max()};
  std::atomic<std::size_t> consumers_{0};
  std::atomic<bool> abandoned_{false};
  Acceptor acceptor_;

  // Only the hub's thread uses the members below.
  ConsumerRegistry registry_;
  std::deque<Posted> unfilled_;
  Blanker blanker_;
  bool room_wanted_ = false;
  bool replies_await_gpu_ = false;
  std::uint64_t last_free_ = 0;
  std::uint64_t published_ = 0;
  std::uint64_t position_ = 0;
  std::uint64_t answered_ = 0;
  std::optional<std::uint64_t> end_;
  std::string failure_at_end_;
  Time ended_at_;
  Time last_progress_;
  Gathering gathering_{options_.memory == MemoryKind::host && !has_spare_cores()};
  Time last_needed_;  // When the hub last had frames to come, or a member that is not latest-only.
  std::optional<Time> overdue_at_;
  NamedThread thread_;
};

}  // namespace

void Hub::check(const HubOptions& options) { context_for(options); }

std::unique_ptr<Hub> Hub::open(HubOptions options) {
  options.close_timeout = deadline_after(options.close_timeout) - now();
  return std::make_unique<UcxHub>(std::move(options));
}

}  // namespace headrace
