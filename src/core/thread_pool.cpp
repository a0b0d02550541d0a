#include "core/thread_pool.hpp"

#include <algorithm>
#include <exception>
#include <thread>

#include "core/polling.hpp"
#include "core/units.hpp"

namespace headrace {
namespace {

// Waking a thread takes about as long as this. Threads yield as they spin, so that they delay no
// other thread when there are too few cores.
constexpr Duration kHelperSpinTime = 50us;
constexpr Duration kCallerSpinTime = 500us;
constexpr Duration kHelperPollTime = 1s;
constexpr std::size_t kRangeBytes = 128 * kKiB;

}  // namespace

class ThreadPool::Loop {
 public:
  Loop(std::size_t count, const Body& body) : count_(count), body_(body) {}

  /// Takes indices until none is left, and returns whether it got any.
  bool work() {
    std::size_t index = next_++;
    if (index >= count_) return false;
    const unsigned worker = workers_++;
    try {
      for (; index < count_; index = next_++) body_(index, worker);
    } catch (...) {
      next_ = count_;
      if (!failed_.exchange(true)) error_ = std::current_exception();
    }
    return true;
  }

  void rethrow() const {
    if (error_) std::rethrow_exception(error_);
  }

 private:
  std::size_t count_;
  const Body& body_;
  std::atomic<std::size_t> next_{0};
  std::atomic<unsigned> workers_{0};
  std::atomic<bool> failed_{false};
  std::exception_ptr error_;
};

ThreadPool::ThreadPool(const std::string& name, unsigned threads) : size_(std::max(threads, 1U)) {
  try {
    while (helpers_.size() + 1 < size_) helpers_.emplace_back(name, [this] { serve(); });
  } catch (...) {
    stop();
    throw;
  }
}

void ThreadPool::stop() {
  const std::scoped_lock lock(mutex_);
  stopping_ = true;
  offered_.notify_all();
}

ThreadPool::Offer* ThreadPool::take_offer() {
  for (Offer& offer : offers_) {
    if (!offer.taken.exchange(true)) return &offer;
  }
  return nullptr;
}

void ThreadPool::wake(std::size_t wanted) {
  const std::size_t asleep = sleepers_;
  const std::size_t awake = size_ - 1 - asleep;
  if (asleep == 0 || wanted <= awake) return;
  // A helper that has counted itself as asleep holds the lock until it really is.
  mutex_.lock();
  mutex_.unlock();
  if (wanted - awake >= asleep) return offered_.notify_all();
  for (std::size_t woken = awake; woken < wanted; ++woken) offered_.notify_one();
}

void ThreadPool::parallel_for(std::size_t count, const Body& body) {
  Offer* const offer = count > 1 && size_ > 1 ? take_offer() : nullptr;
  if (offer == nullptr) {
    for (std::size_t index = 0; index < count; ++index) body(index, 0);
    return;
  }
  Loop loop(count, body);
  caller_polls_ = thread_polls();
  offer->loop = &loop;
  wake(count - 1);
  loop.work();
  offer->loop = nullptr;
  for (const Time limit = now() + kCallerSpinTime; offer->visitors > 0;) {
    if (now() < limit) {
      std::this_thread::yield();
    } else {
      std::this_thread::sleep_for(kHelperSpinTime);
    }
  }
  offer->taken = false;
  loop.rethrow();
}

void ThreadPool::parallel_ranges(std::size_t count, std::size_t bytes, const RangeBody& body) {
  const std::size_t ranges = size_ > 1 ? std::min(count, bytes / kRangeBytes) : 1;
  if (ranges <= 1) return body(0, count);
  parallel_for(ranges, [&](std::size_t range, unsigned) {
    body(count * range / ranges, count * (range + 1) / ranges);
  });
}

bool ThreadPool::help() {
  bool worked = false;
  for (Offer& offer : offers_) {
    if (offer.loop == nullptr) continue;
    ++offer.visitors;
    if (Loop* const loop = offer.loop) {
      worked |= loop->work();
      offer.loop = nullptr;
    }
    --offer.visitors;
  }
  return worked;
}

void ThreadPool::serve() {
  const auto is_open = [](const Offer& offer) { return offer.loop != nullptr; };
  const auto has_work = [&] { return stopping_ || std::ranges::any_of(offers_, is_open); };
  for (Time needed; !stopping_;) {
    const Polling polling(caller_polls_);
    if (help()) {
      needed = now();
    } else if (now() < needed + (thread_polls() ? kHelperPollTime : kHelperSpinTime)) {
      yield_core();
    } else {
      std::unique_lock lock(mutex_);
      ++sleepers_;
      if (!has_work()) offered_.wait(lock);
      --sleepers_;
      // The loop that woke this helper may be over already, but the next one should find it awake.
      if (caller_polls_) needed = now();
    }
  }
}

}  // namespace headrace
