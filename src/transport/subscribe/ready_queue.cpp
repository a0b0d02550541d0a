#include "transport/subscribe/ready_queue.hpp"

#include <algorithm>
#include <tuple>

#include "core/fail.hpp"
#include "core/frame_span.hpp"
#include "core/polling.hpp"
#include "core/spinner.hpp"
#include "core/units.hpp"
#include "transport/wire/protocol.hpp"

namespace headrace {
namespace {

/// Ranks paths, so that a slower one compares lower.
auto rank(const RelayReport& report) {
  return std::tuple(report.path.transport.empty(), report.path.transport != "tcp",
                    report.path.zero_copy(), report.in_place);
}

void add_counts(RelayReport& sum, const RelayReport& more) {
  for (const auto count :
       {&RelayReport::frames, &RelayReport::bytes, &RelayReport::gaps, &RelayReport::declined,
        &RelayReport::reconnects, &RelayReport::restarts}) {
    sum.*count += more.*count;
  }
}

}  // namespace

ReadyQueue::ReadyQueue(const std::vector<std::string>& addresses, std::size_t spare)
    : relays_(addresses.size() + spare), grows_(spare > 0), expects_more_(grows_) {
  for (const std::string& address : addresses) relays_[add(address)].status.over = false;
}

std::size_t ReadyQueue::add(const std::string& address) {
  const std::scoped_lock lock(mutex_);
  Relay& relay = relays_.at(used_);
  relay.doorbell = std::make_shared<Doorbell>();
  relay.status = {.address = address, .over = true};
  return used_++;
}

void ReadyQueue::reassign(std::size_t relay, const std::string& address) {
  update(relay, [&](Status& status) {
    add_counts(reassigned_, status.report);
    status = {.address = address, .over = true};
  });
}

void ReadyQueue::expect_no_more_relays() {
  expects_more_ = false;
  notify();
}

bool ReadyQueue::all_over() const {
  return !expects_more_ &&
         std::ranges::all_of(used(), [](const Relay& relay) { return relay.status.over; });
}

void ReadyQueue::await_change(std::unique_lock<std::mutex>& lock, Time deadline) {
  thread_local Spinner spinner;
  const auto changed = [this, before = changes_.load()] { return changes_ != before; };
  bool low = false;
  for (std::size_t relay = 0; relay < used_; ++relay) low |= low_latency(relay);
  const Polling polling(low);
  lock.unlock();
  // The reader still holds the mutex as it counts a change, and waiting for that would be a sleep.
  if (spinner.until([&] { return changed() && lock.try_lock(); }, deadline)) return;
  lock.lock();
  // Even a wait that has expired costs the timer's slack. A long one is cut short, so that a thread
  // which has had to stop polling takes it up again.
  if (const Duration left = deadline - now(); left > Duration::zero())
    changed_.wait_for(lock, low ? std::min<Duration>(left, 1s) : left, changed);
}

void ReadyQueue::choose_low_latency(bool on) {
  latency_ = on ? Choice::low : Choice::normal;
  for (std::size_t relay = 0; relay < used_; ++relay) {
    relays_[relay].doorbell->notify();
    update(relay, [](Status&) {});
  }
}

bool ReadyQueue::low_latency(std::size_t relay) const {
  const Choice choice = latency_;
  return choice == Choice::none ? relays_[relay].advises_low_latency.load() : choice == Choice::low;
}

void ReadyQueue::push(Relay& from, StreamItem item) {
  if (item.event) {
    from.event_weight += protocol::weight_of_event(item.event->json);
  } else {
    from.wanted = false;
    ++from.ready;
  }
  ready_.push_back({std::move(item), &from});
}

StreamItem ReadyQueue::pop_event() {
  auto [item, from] = std::move(ready_.front());
  ready_.pop_front();
  from->event_weight -= protocol::weight_of_event(item.event->json);
  return std::move(item);
}

StreamItem ReadyQueue::next(Time deadline, bool with_events,
                            const std::function<bool()>& interrupted) {
  polled_ = deadline - now() < 10ms;
  std::unique_lock lock(mutex_);
  drops_events_ = !with_events;
  for (;; await_change(lock, deadline)) {
    while (!ready_.empty() && ready_.front().item.event) {
      if (StreamItem event = pop_event(); with_events) return event;
    }
    for (Relay& relay : used()) {
      if (ready_.empty() && !relay.wanted.exchange(true) && relay.status.wake_when_wanted) {
        relay.doorbell->notify();
      }
    }
    if (!ready_.empty()) break;
    if (error_ && all_over()) std::rethrow_exception(error_);
    if (all_over() || now() >= deadline || (interrupted && interrupted())) return {};
  }
  std::unique_ptr<Batch::State> batch = std::move(ready_.front().item.batch);
  ready_.pop_front();
  Relay& from = relays_[batch->connection->relay];
  --from.ready;
  batch->connection->handed_out = batch->sequence;
  from.status.report.frames += batch->frames.size();
  from.status.report.bytes += FrameSpan(batch->frames).bytes();
  const bool drained = from.low_mark > 0 && from.ready == from.low_mark;
  lock.unlock();
  if (drained) drained_.notify_all();
  return {std::move(batch)};
}

void ReadyQueue::notify() {
  {
    const std::scoped_lock lock(mutex_);
    changes_.fetch_add(1, std::memory_order_relaxed);
  }
  changed_.notify_all();
  wakeups_.notify();
}

bool ReadyQueue::ended() const {
  const std::scoped_lock lock(mutex_);
  const auto is_drained = [&](const Relay& relay) {
    return relay.ready == 0 && (drops_events_ || relay.event_weight == 0);
  };
  return all_over() && !error_ && std::ranges::all_of(used(), is_drained);
}

void ReadyQueue::throw_at_end(const std::exception_ptr& error) {
  const std::scoped_lock lock(mutex_);
  if (!error_) error_ = error;
}

void ReadyQueue::end_with(std::size_t relay, const std::exception_ptr& error) {
  end_all_with(error);
  update(relay, [](Status& status) { status.over = true; });
}

void ReadyQueue::end_all_with(const std::exception_ptr& error) {
  throw_at_end(error);
  failed_ = true;
  for (const Relay& relay : used()) relay.doorbell->notify();
}

bool ReadyQueue::end_alone(std::size_t relay, const std::string& failure) {
  bool is_new = false;
  advise_low_latency(relay, false);
  update(relay, [&](Status& status) {
    is_new = status.failure != failure;
    status.failure = failure;
    status.over = true;
  });
  return is_new;
}

std::size_t ReadyQueue::ready(std::size_t relay) const {
  const std::scoped_lock lock(mutex_);
  return relays_[relay].ready;
}

bool ReadyQueue::is_full_of_events(std::size_t relay) const {
  const std::scoped_lock lock(mutex_);
  return relays_[relay].event_weight >= protocol::kMostEventWeight;
}

bool ReadyQueue::await_draining(std::size_t relay) {
  constexpr std::size_t kSeveral = 4;
  // Smaller batches would be used up before the reader is awake again.
  constexpr std::uint64_t kLargeBatch = 512 * kKiB;
  std::unique_lock lock(mutex_);
  Relay& from = relays_[relay];
  if (from.ready < kSeveral) return false;
  const std::unique_ptr<Batch::State>& last = ready_.back().item.batch;
  if (!last || FrameSpan(last->frames).bytes() < kLargeBatch) return false;
  from.low_mark = from.ready / 2;
  drained_.wait_for(lock, 1ms, [&] { return from.ready <= from.low_mark; });
  from.low_mark = 0;
  return true;
}

std::vector<std::unique_ptr<Batch::State>> ReadyQueue::take_back(std::size_t relay) {
  const std::scoped_lock lock(mutex_);
  std::vector<std::unique_ptr<Batch::State>> taken;
  if (relays_[relay].ready == 0) return taken;
  for (auto& [item, from] : ready_) {
    if (item.batch && from == &relays_[relay]) taken.push_back(std::move(item.batch));
  }
  std::erase_if(ready_, [](const Queued& queued) { return !queued.item; });
  relays_[relay].ready = 0;
  return taken;
}

ReadyQueue::Status ReadyQueue::status(std::size_t relay) const {
  if (relay >= used_) {
    if (grows_) return {};
    fail("there is no relay {} among {}", relay, relays_.size());
  }
  const std::scoped_lock lock(mutex_);
  return relays_[relay].status;
}

SubscriberReport ReadyQueue::report() const {
  const std::scoped_lock lock(mutex_);
  SubscriberReport all;
  add_counts(all, reassigned_);
  for (const Relay& relay : used()) {
    const RelayReport& one = all.relays.emplace_back(relay.status.report);
    add_counts(all, one);
    all.capacity += one.capacity;
    all.capacity_bytes += one.capacity_bytes;
    all.held_up |= one.held_up && !relay.status.over;
  }
  if (all.relays.empty()) return all;
  const RelayReport& slowest = *std::ranges::min_element(all.relays, {}, rank);
  all.path = slowest.path;
  all.in_place = slowest.in_place;
  return all;
}

}  // namespace headrace
