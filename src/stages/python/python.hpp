// What the `python` stage needs from the process that hosts the relay. The relay itself never links
// Python: only the module supplies a host.
#pragma once

#include <cstddef>
#include <optional>
#include <string>

#include "headrace/stage.h"
#include "yaml/setting.hpp"

namespace headrace {

/// Runs the Python stages of one relay, and must outlive it. python/headrace/_stage_host.py is the
/// other side.
class PythonHost {
 public:
  /// The pipelines that this thread reads get this host, for as long as it lives.
  PythonHost();
  PythonHost(PythonHost&&) = delete;
  virtual ~PythonHost();

  /// Loads a stage and finds its output's type. The request and the answer are JSON.
  virtual std::string plan(const std::string& request) = 0;
  /// Gives a batch to the stage that has this index in its answer. Returns an error, or nothing.
  virtual std::string process(std::size_t index, const headrace_batch& batch, bool flush) = 0;
  /// Says that this thread will call no stage again.
  virtual void leave_thread() noexcept = 0;
};

/// Returns the index among a pipeline's `stages` of the first Python stage.
std::optional<std::size_t> first_python_stage(const Setting& root);

}  // namespace headrace
