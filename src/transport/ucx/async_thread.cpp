#include "transport/ucx/async_thread.hpp"

#include <sys/eventfd.h>
#include <sys/syscall.h>
#include <ucs/async/async_fwd.h>
#include <unistd.h>

#include <algorithm>
#include <filesystem>

#include "core/clock.hpp"
#include "core/fail.hpp"
#include "core/headroom.hpp"
#include "core/thread.hpp"
#include "machine/network.hpp"
#include "transport/ucx/ucx.hpp"

namespace headrace::ucx {
namespace {

bool async_thread_runs() {
  return std::ranges::any_of(entries_of("/proc/self/task"), [](const std::filesystem::path& task) {
    return first_line(task / "comm") == "async";
  });
}

/// Throws unless a thread can start. The C library keeps the stack for the next thread.
void try_a_thread() {
  long trial = 0;
  NamedThread("hr-trial", [&] { trial = syscall(SYS_gettid); }).join();
  // A thread still counts against the limit for a moment after it has been joined.
  for (const Time deadline = now() + 1s;
       syscall(SYS_tgkill, getpid(), trial, 0) == 0 && now() < deadline;)
    std::this_thread::yield();
}

}  // namespace

AsyncThread::AsyncThread() {
  // The thread has a pipe and an epoll set, beside this event.
  const Claim claim({.descriptors = 4});
  event_ = FileDescriptor(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK));
  if (!event_) fail("cannot start UCX: {}", errno_text());
  if (!async_thread_runs()) try_a_thread();
  check(ucs_async_set_event_handler(
            UCS_ASYNC_MODE_THREAD_SPINLOCK, event_.get(), UCS_EVENT_SET_EVREAD,
            [](int, ucs_event_set_types_t, void*) {}, nullptr, nullptr),
        "starting its thread");
}

AsyncThread::~AsyncThread() { ucs_async_remove_handler(event_.get(), 1); }

}  // namespace headrace::ucx
