// The native half of the Python module. python/headrace holds the half that users see.
#pragma once

#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/variant.h>
#include <nanobind/stl/vector.h>
#include <unistd.h>

#include <algorithm>
#include <memory>

#include "core/clock.hpp"
#include "core/fail.hpp"
#include "headrace/delivery.hpp"
#include "headrace/types.hpp"
#include "memory/gpu.hpp"

namespace headrace::python {

namespace nb = nanobind;

/// Makes a call of Python's C API that may ask for the GIL. While the interpreter exits, it ends
/// any daemon thread that does so by unwinding that thread's stack. Our destructors would then
/// abort the process, so such a thread sleeps forever instead.
template <typename Call>
auto unless_exiting(Call call) noexcept {
  try {
    return call();
  } catch (...) {
    for (;;) pause();
  }
}

/// Releases the GIL for its lifetime.
class GilRelease {
 public:
  GilRelease() = default;
  GilRelease(GilRelease&&) = delete;
  ~GilRelease() {
    unless_exiting([this] { PyEval_RestoreThread(state_); });
  }

 private:
  PyThreadState* state_ = PyEval_SaveThread();
};

/// Remembers the current GPU so that it can be restored. Opening another GPU makes that one
/// current, which would also affect the user's framework.
class SavedGpu {
 public:
  explicit SavedGpu(MemoryKind memory)
      : before_(memory == MemoryKind::host ? -1 : gpu::current()) {}
  void restore() const {
    if (before_ >= 0 && gpu::current() != before_) gpu::use(before_);
  }

 private:
  int before_;
};

void bind_batch(nb::module_& module);
void bind_subscriber(nb::module_& module);
void bind_slot(nb::module_& module);
void bind_publisher(nb::module_& module);

nb::dlpack::dtype to_dlpack(DType dtype);
/// Throws InputError for a type that frames cannot have.
DType from_dlpack(nb::dlpack::dtype dtype);
Require parse_require(std::string_view text);

inline Duration from_seconds(double seconds) {
  constexpr double kYear = 365.0 * 24 * 3600;
  if (!(seconds >= 0)) reject("a time must be zero or more seconds, not {}", seconds);
  return std::chrono::duration_cast<Duration>(
      std::chrono::duration<double>(std::min(seconds, kYear)));
}

/// Owns an object that has threads of its own. A forked child does not inherit those threads, so
/// there the object can be neither used nor destroyed. If one thread closes it, calls in progress
/// on other threads keep it alive until they return. Call every member with the GIL held.
template <typename T>
class Threaded {
 public:
  template <typename... Arguments>
  explicit Threaded(const char* name, Arguments&&... arguments) : name_(name) {
    const GilRelease gil_release;
    held_ = {new T(std::forward<Arguments>(arguments)...), [owner = owner_](T* made) {
               if (getpid() == owner) delete made;
             }};
  }
  Threaded(Threaded&&) = delete;
  ~Threaded() { close(); }

  /// Runs `work` on the object without the GIL.
  template <typename Work>
  auto with(Work work) const {
    if (getpid() != owner_) fail("this {} was made before a fork; make one in each process", name_);
    if (!held_) fail("this {} is closed", name_);
    std::shared_ptr<T> copy = held_;
    const GilRelease gil_release;
    const std::shared_ptr<T> kept = std::move(copy);
    return work(*kept);
  }

  void close() {
    std::shared_ptr<T> last = std::move(held_);
    const GilRelease gil_release;
    last.reset();
  }

 private:
  const char* name_;
  pid_t owner_ = getpid();
  std::shared_ptr<T> held_;
};

}  // namespace headrace::python
