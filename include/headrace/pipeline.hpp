#pragma once

#include <chrono>
#include <filesystem>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "headrace/error.hpp"
#include "headrace/stage.h"

namespace headrace {

struct PipelineOptions {
  /// Changes to the pipeline file, each in the form `key.path=value` that `--set` takes.
  std::vector<std::string> changes;
  /// Stages of your own, by name. The pipeline file uses one with `{type: plugin, name: NAME}`.
  std::map<std::string, headrace_stage> stages;
  /// A file to record frames to, and whether to replace it if it exists, like `--save` and
  /// `--force`.
  std::filesystem::path save;
  bool overwrite = false;
};

/// Runs the relay of `headrace run` in this process, with its messages on stderr. Create, run and
/// destroy it on the same thread. That thread is restricted to the pipeline's `placement.cores`
/// while the object exists.
class HEADRACE_API Pipeline {
 public:
  /// Checks the file, allocates the buffers and listens for consumers. Throws InputError if the
  /// pipeline is invalid or cannot run on this machine.
  explicit Pipeline(const std::filesystem::path& file, const PipelineOptions& options = {});
  Pipeline(const Pipeline&) = delete;
  Pipeline& operator=(const Pipeline&) = delete;
  ~Pipeline();

  /// Returns the address to which consumers connect. Throws Error if there is no `output.listen`.
  [[nodiscard]] std::string address() const;
  /// Runs until the source ends, `duration` has passed or `stop` is called, and returns the report
  /// as JSON. It can be called only once. Throws Error if the run fails.
  std::string run(std::optional<std::chrono::nanoseconds> duration = std::nullopt);
  /// Makes `run` finish. Any thread may call it, and so may a signal handler.
  void stop() noexcept;

 private:
  struct HEADRACE_HIDDEN State;
  std::unique_ptr<State> state_;
};

}  // namespace headrace
