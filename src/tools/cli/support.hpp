// Signal handling, option parsing and output that the commands share.
#pragma once

#include <atomic>
#include <functional>
#include <optional>
#include <string>
#include <string_view>

#include "core/fail.hpp"
#include "core/file_descriptor.hpp"
#include "record/recording.hpp"
#include "tools/cli/commands.hpp"

namespace headrace::cli {

/// Sets up the messages and the limits of the process, before any command.
void prepare_process(const LogArguments& arguments);

/// Runs a command. If it throws, this writes the error, and returns the status for its kind.
int exit_status_of(const std::function<Exit()>& command);

/// Returns a flag that is set by SIGINT, SIGTERM or, unless it is ignored, SIGHUP. Another signal,
/// at least ten seconds after the first, ends the process at once.
const std::atomic<bool>& stop_on_signals();

/// Parses an option's value, naming the option in an error.
template <typename Parser>
auto parse_option(std::string_view option, const std::string& value, Parser parse) {
  try {
    return parse(value);
  } catch (const InputError& error) {
    reject("{}: {}", option, error.what());
  }
}

/// Throws InputError if writing `path` would destroy one of `others`.
void check_distinct(std::string_view option, const std::filesystem::path& path,
                    const std::vector<std::filesystem::path>& others);

/// Returns nothing without `--save`. Throws InputError if the recording cannot be written.
std::optional<SaveOptions> checked(const SaveArguments& save);

/// The file that `--report` names. Its path is checked at the start, so that a long run does not
/// lose its report at the end.
class ReportFile {
 public:
  /// `path` must differ from `others`, the files that the command reads or saves.
  explicit ReportFile(std::string path, const std::vector<std::filesystem::path>& others = {});
  void write(std::string_view json) const;

 private:
  std::string path_;
  /// This is freed just before the report is opened, in case the process has no other left.
  mutable FileDescriptor spare_;
};

/// Writes to stdout and flushes it.
void print(std::string_view text);

}  // namespace headrace::cli
