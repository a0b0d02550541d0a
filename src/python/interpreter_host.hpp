#pragma once

#include <atomic>

#include "python/bindings.hpp"
#include "stages/python/python.hpp"

namespace headrace::python {

/// Passes a relay's calls on to a `Host` of python/headrace/_stage_host.py. Use it without the GIL.
/// It takes the GIL only if the pipeline has a Python stage.
class InterpreterHost final : public PythonHost {
 public:
  /// `host` must outlive this. `in_use` is true from the first stage until this is destroyed.
  InterpreterHost(nb::handle host, std::atomic<bool>& in_use) : host_(host), in_use_(in_use) {}
  ~InterpreterHost() override;

  std::string plan(const std::string& request) override;
  std::string process(std::size_t index, const headrace_batch& batch, bool flush) override;
  void leave_thread() noexcept override;

 private:
  nb::handle host_;
  std::atomic<bool>& in_use_;
};

/// Whether this is a thread of a relay that has called Python, and so must not wait for a relay.
bool on_relay_thread();

}  // namespace headrace::python
