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
  /// `key.path=value`, as `--set` takes them.
  std::vector<std::string> changes;
  /// What `{type: plugin, name: NAME}` stands for.
  std::map<std::string, headrace_stage> stages;
  /// As `--save` and `--force`.
  std::filesystem::path save;
  bool overwrite = false;
};

/// The relay of `headrace run`, in this process. Its messages go to stderr. One thread makes, runs
/// and destroys it, and keeps to the pipeline's `placement.cores` meanwhile.
class HEADRACE_API Pipeline {
 public:
  /// Checks the file, makes the buffers and listens for consumers. Throws InputError.
  explicit Pipeline(const std::filesystem::path& file, const PipelineOptions& options = {});
  Pipeline(const Pipeline&) = delete;
  Pipeline& operator=(const Pipeline&) = delete;
  ~Pipeline();

  /// Where consumers connect. Throws Error without `output.listen`.
  [[nodiscard]] std::string address() const;
  /// Runs once, until the source ends, `duration` has passed or `stop` is called. Returns the
  /// report as JSON. Throws Error.
  std::string run(std::optional<std::chrono::nanoseconds> duration = std::nullopt);
  /// Any thread may call it, and so may a signal handler.
  void stop() noexcept;

 private:
  struct HEADRACE_HIDDEN State;
  std::unique_ptr<State> state_;
};

}  // namespace headrace
