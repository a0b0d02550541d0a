#include "core/wakeups.hpp"

#include <sys/eventfd.h>

#include "core/fail.hpp"
#include "core/file_descriptor.hpp"

namespace headrace {

struct Wakeup::State {
  static const std::shared_ptr<State>& of(const Wakeup& wakeup) {
    if (!wakeup.state_) fail("this wakeup has been moved from");
    return wakeup.state_;
  }

  FileDescriptor event{eventfd(0, EFD_NONBLOCK | EFD_CLOEXEC)};
  std::atomic<bool> readable{false};
};

Wakeup::Wakeup() : state_(std::make_shared<State>()) {
  if (!state_->event) fail("cannot create an eventfd: {}; raise `ulimit -n`", errno_text());
}

int Wakeup::fd() const { return State::of(*this)->event.get(); }

void Wakeup::clear() const {
  eventfd_t notifications = 0;
  eventfd_read(fd(), &notifications);
  // A notification that is skipped before this line is for a change that the caller will now see.
  state_->readable = false;
}

void Wakeups::add(const Wakeup& wakeup) {
  watching_.with([&](auto& watching) {
    std::erase_if(watching, [](const auto& state) { return state.expired(); });
    watching.emplace_back(Wakeup::State::of(wakeup));
    any_ = true;
  });
}

void Wakeups::notify() {
  if (!any_) return;
  watching_.with([&](auto& watching) {
    std::erase_if(watching, [](const auto& watcher) {
      const auto state = watcher.lock();
      if (state && !state->readable.exchange(true)) eventfd_write(state->event.get(), 1);
      return !state;
    });
    any_ = !watching.empty();
  });
}

}  // namespace headrace
