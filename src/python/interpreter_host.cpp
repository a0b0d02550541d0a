#include "python/interpreter_host.hpp"

#include "python/stage_call.hpp"

namespace headrace::python {
namespace {

/// Python's state for a relay's thread, which is kept until `leave_thread`. Otherwise each batch
/// would get a new state, and lose the thread-local handles and caches of the user's frameworks.
thread_local PyThreadState* thread_state = nullptr;

/// Holds the GIL for its lifetime. Throws Error once the interpreter has begun to exit.
class GilHold {
 public:
  GilHold() {
    if (Py_IsInitialized() == 0) fail("Python is exiting");
    unless_exiting([this] {
      if (PyGILState_GetThisThreadState() == nullptr) {
        PyGILState_Ensure();
        thread_state = PyEval_SaveThread();
      }
      before_ = PyGILState_Ensure();
    });
  }
  GilHold(GilHold&&) = delete;
  ~GilHold() { PyGILState_Release(before_); }

 private:
  PyGILState_STATE before_{};
};

/// Calls a method that returns bytes. It uses the C API, so that no destructor of nanobind's runs
/// without the GIL if an exiting interpreter ends the thread.
template <typename... Arguments>
std::string call(nb::handle host, const char* method, const char* format, Arguments... arguments) {
  const nb::object answer = nb::steal(unless_exiting(
      [&] { return PyObject_CallMethod(host.ptr(), method, format, arguments...); }));
  const char* const text = answer.is_valid() ? PyBytes_AsString(answer.ptr()) : nullptr;
  if (text == nullptr) fail("{}", nb::python_error().what());
  return text;
}

}  // namespace

InterpreterHost::~InterpreterHost() {
  if (!in_use_) return;
  try {
    const GilHold gil;
    call(host_, "close", "()");
  } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): the run has its outcome.
  }
  InterpreterHost::leave_thread();
  in_use_ = false;
}

// A thread-local destructor would be too late for this. The frameworks' finalizers call libraries
// such as cuFFT, whose own thread-local objects would be gone by then.
void InterpreterHost::leave_thread() noexcept {
  if (thread_state == nullptr || Py_IsInitialized() == 0) return;
  unless_exiting([] {
    PyEval_RestoreThread(thread_state);
    PyGILState_Release(PyGILState_UNLOCKED);
  });
  thread_state = nullptr;
}

std::string InterpreterHost::plan(const std::string& request) {
  in_use_ = true;
  const GilHold gil;
  return call(host_, "plan", "(s)", request.c_str());
}

std::string InterpreterHost::process(std::size_t index, const headrace_batch& batch, bool flush) {
  const GilHold gil;
  const LentCall lent(batch);
  return call(host_, "process", "(nOi)", static_cast<Py_ssize_t>(index), lent.object(),
              static_cast<int>(flush));
}

bool on_relay_thread() { return thread_state != nullptr; }

}  // namespace headrace::python
