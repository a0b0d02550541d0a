#include "tools/cli/hosted_run.hpp"

#include <algorithm>
#include <type_traits>

#include "stages/python/python.hpp"
#include "tools/cli/support.hpp"

namespace headrace::cli {
namespace {

/// Visits each argument but `--set`. An argument that is added but not named here does not compile.
template <typename Visit>
void for_each_argument(RunArguments& arguments, LogArguments& log, Visit visit) {
  auto& [pipeline, save, report, duration, check] = arguments;
  auto& [file, force] = save;
  auto& [verbose, quiet, timestamps] = log;
  for (std::string* text : {&pipeline.file, &file, &report, &duration}) visit(*text);
  for (bool* flag : {&force, &check, &verbose, &quiet, &timestamps}) visit(*flag);
}

}  // namespace

std::string answer_python(RunArguments arguments, LogArguments log) {
  const auto& [file, changes] = arguments.pipeline;
  // A pipe can be read only once, and that is left for the run itself.
  if (!std::filesystem::is_regular_file(file) || !first_python_stage(Setting::load(file, changes)))
    return {};
  std::string answer;
  for_each_argument(arguments, log, [&]<typename T>(const T& value) {
    if constexpr (std::is_same_v<T, bool>) {
      answer += value ? "1" : "";
    } else {
      answer += value;
    }
    answer += '\0';
  });
  for (const std::string& change : changes) answer += change + '\0';
  return answer;
}

int run_hosted(std::string_view answer) {
  const auto next_word = [&] {
    const std::string_view word = answer.substr(0, answer.find('\0'));
    answer.remove_prefix(std::min(word.size() + 1, answer.size()));
    return word;
  };
  RunArguments arguments;
  LogArguments log;
  for_each_argument(arguments, log, [&]<typename T>(T& value) {
    if constexpr (std::is_same_v<T, bool>) {
      value = !next_word().empty();
    } else {
      value = next_word();
    }
  });
  while (!answer.empty()) arguments.pipeline.changes.emplace_back(next_word());
  return exit_status_of([&] {
    prepare_process(log);
    return run(arguments);
  });
}

}  // namespace headrace::cli
