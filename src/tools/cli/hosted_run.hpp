// `headrace run` inside Python, for a pipeline with a Python stage.
//
// The command that pip installs first asks the binary about its command line. The binary parses it,
// and answers with the parsed arguments if Python has to host the run. Python then passes that
// answer to `run_hosted`. The module thus shares all of `run`, without the size of the parser.
#pragma once

#include <string>
#include <string_view>

#include "tools/cli/commands.hpp"

namespace headrace::cli {

/// If this variable is set, the binary only prints `answer_python`. python/headrace/__main__.py
/// sets it.
inline constexpr const char* kPythonAsks = "HEADRACE_PYTHON_ASKS";

/// Returns the arguments in the form that `run_hosted` takes, or nothing if no Python is needed.
std::string answer_python(RunArguments arguments, LogArguments log);
/// Returns the exit status.
int run_hosted(std::string_view answer);

}  // namespace headrace::cli
