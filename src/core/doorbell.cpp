#include "core/doorbell.hpp"

#include <poll.h>
#include <sched.h>
#include <sys/eventfd.h>

#include <algorithm>
#include <thread>
#include <vector>

#include "core/fail.hpp"
#include "core/polling.hpp"

namespace headrace {

Doorbell::Doorbell() : event_(eventfd(0, EFD_NONBLOCK | EFD_CLOEXEC)) {
  if (!event_) fail("cannot create an eventfd: {}; raise `ulimit -n`", errno_text());
}

void Doorbell::notify() {
  if (state_.exchange(State::notified) == State::sleeping) eventfd_write(event_.get(), 1);
}

void Doorbell::wait(Duration timeout, std::span<const int> readable) {
  if (readable.empty() && thread_polls()) {
    const Time deadline = deadline_after(timeout);
    if (!poll_until([this] { return notified(); }, deadline) && now() >= deadline) return;
    timeout = deadline - now();
  }
  if (state_.exchange(State::sleeping) != State::notified) {
    std::vector<pollfd> watched{{event_.get(), POLLIN, 0}};
    for (const int fd : readable) watched.push_back({fd, POLLIN, 0});
    timeout = std::max(timeout, Duration::zero());
    const timespec limit{timeout / 1s, (timeout % 1s).count()};
    ppoll(watched.data(), watched.size(), &limit, nullptr);
    eventfd_t notifications = 0;
    if (watched[0].revents != 0) eventfd_read(event_.get(), &notifications);
  }
  state_.exchange(State::quiet);
}

unsigned usable_cores() {
  cpu_set_t allowed;
  if (sched_getaffinity(0, sizeof allowed, &allowed) != 0) {
    return std::max(1U, std::thread::hardware_concurrency());
  }
  return static_cast<unsigned>(CPU_COUNT(&allowed));
}

}  // namespace headrace
