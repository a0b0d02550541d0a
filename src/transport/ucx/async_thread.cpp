#include "transport/ucx/async_thread.hpp"

#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <filesystem>

#include "core/clock.hpp"
#include "core/thread.hpp"
#include "machine/network.hpp"

namespace headrace::ucx {
namespace {

bool async_thread_runs() {
  return std::ranges::any_of(entries_of("/proc/self/task"), [](const std::filesystem::path& task) {
    return first_line(task / "comm") == "async";
  });
}

}  // namespace

void require_async_thread() {
  if (async_thread_runs()) return;
  long trial = 0;
  NamedThread("hr-trial", [&] { trial = syscall(SYS_gettid); }).join();
  // A thread still counts against the limit for a moment after it has been joined.
  for (const Time deadline = now() + 1s;
       syscall(SYS_tgkill, getpid(), trial, 0) == 0 && now() < deadline;)
    std::this_thread::yield();
}

}  // namespace headrace::ucx
