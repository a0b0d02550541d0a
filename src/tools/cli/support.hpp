// What the commands have in common.
#pragma once

#include <atomic>
#include <optional>
#include <string>
#include <string_view>

#include "core/fail.hpp"
#include "record/recording.hpp"
#include "tools/cli/commands.hpp"

namespace headrace::cli {

/// Set by the first SIGINT or SIGTERM after this call, or when the terminal closes. One that comes
/// ten seconds later ends the process at once.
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

std::optional<SaveOptions> checked(const SaveArguments& save);

/// `--report`. It is checked at the start, so that a long run does not end in a bad path.
class ReportFile {
 public:
  /// It must be none of `others`, the files that the command reads or saves.
  explicit ReportFile(std::string path, const std::vector<std::filesystem::path>& others = {});
  void write(std::string_view json) const;

 private:
  std::string path_;
};

/// To stdout, at once.
void print(std::string_view text);

}  // namespace headrace::cli
