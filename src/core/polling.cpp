#include "core/polling.hpp"

#include <poll.h>

#include <algorithm>
#include <atomic>
#include <thread>
#include <utility>
#include <vector>

#include "core/log.hpp"

namespace headrace {
namespace {

// A thread stops polling once it has waited this long for its core, beyond the share of the time
// that it may lose. No single delay is enough, since a virtual machine stalls now and then.
constexpr Duration kMaxLost = 50ms;
constexpr Duration kLongestDelay = kMaxLost / 2;
constexpr int kToleratedShare = 8;  // One eighth.
// A yield that takes less than this went at most to another thread that polls.
constexpr Duration kShortestDelay = 200us;
constexpr Duration kFirstRest = 1s;
constexpr Duration kLongestRest = 64s;

struct ThreadState {
  ThreadState() noexcept = default;

  bool wanted = false;
  const log::Logger* logger = nullptr;
  bool warned = false;
  Duration lost{};
  Time last_delayed;
  Time rests_until;
  Duration rest = kFirstRest;
};
thread_local ThreadState this_thread_state;

void note_delay(ThreadState& state, Duration delay, Time time) {
  const Duration forgiven = (time - std::exchange(state.last_delayed, time)) / kToleratedShare;
  state.lost = std::max(state.lost - forgiven, Duration::zero()) + std::min(delay, kLongestDelay);
  if (state.lost <= kMaxLost) return;
  const bool again = time < state.rests_until + kFirstRest;
  state.rest = again ? std::min(2 * state.rest, kLongestRest) : kFirstRest;
  state.rests_until = time + state.rest;
  // The threads of a process run short together, and one line says enough.
  static std::atomic<Time> last_warning;
  if (state.logger == nullptr || std::exchange(state.warned, true) ||
      time < last_warning.exchange(time) + kFirstRest) {
    return;
  }
  (*state.logger)(log::Level::warning,
                  "low latency needs a free core for each thread that polls, but other work keeps "
                  "taking them, so those threads sleep for now; give this process more cores");
}

bool is_readable(std::span<pollfd> watched, Duration timeout) {
  const timespec limit{timeout / 1s, (timeout % 1s).count()};
  return ppoll(watched.data(), watched.size(), &limit, nullptr) > 0;
}

}  // namespace

Polling::Polling(bool on, const log::Logger* logger)
    : was_on_(std::exchange(this_thread_state.wanted, on)),
      earlier_logger_(std::exchange(this_thread_state.logger, logger)) {}

Polling::~Polling() {
  this_thread_state.wanted = was_on_;
  this_thread_state.logger = earlier_logger_;
}

bool thread_polls() { return this_thread_state.wanted && now() >= this_thread_state.rests_until; }

std::string shortage_of_cores(std::string_view who, std::size_t threads, std::size_t cores) {
  if (cores > threads) return {};
  return fmt::format(
      "low latency needs {} cores, but {} has {}, so the threads that poll have to share them",
      threads + 1, who, cores);
}

Time yield_core() {
  const Time before = now();
  std::this_thread::yield();
  const Time after = now();
  if (after - before > kShortestDelay) note_delay(this_thread_state, after - before, after);
  return after;
}

void pause_for(Duration period) {
  if (thread_polls()) {
    yield_core();
  } else {
    std::this_thread::sleep_for(period);
  }
}

void wait_readable(std::span<const int> fds, Duration timeout) {
  std::vector<pollfd> watched;
  watched.reserve(fds.size());
  for (const int fd : fds) watched.push_back({fd, POLLIN, 0});
  const Time deadline = now() + timeout;
  if (poll_until([&] { return is_readable(watched, {}); }, deadline)) return;
  is_readable(watched, std::max(deadline - now(), Duration::zero()));
}

}  // namespace headrace
