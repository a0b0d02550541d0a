// Runs the Python module's own benchmarks in a child process, and reports their rows.
#include <cstdlib>
#include <nlohmann/json.hpp>

#include "core/fail.hpp"
#include "machine/child.hpp"
#include "tools/bench/options.hpp"

namespace headrace::bench {
namespace {

Measurement measurement_of(const nlohmann::json& row) {
  return {.name = row.at("name"), .runs = row.at("runs"), .note = row.at("note")};
}

}  // namespace

void measure_python(const Options& options) {
  const char* const chosen = secure_getenv("HEADRACE_PYTHON");
  const auto python =
      chosen != nullptr ? std::optional<std::filesystem::path>(chosen) : find_program("python3");
  if (!python) reject("there is no python3 on the PATH; name one in HEADRACE_PYTHON");
  std::vector<std::string> arguments{"-m",        "headrace._bench",
                                     "--only",    options.only,
                                     "--repeats", std::to_string(options.repeats()),
                                     "--seconds", std::to_string(in_seconds(options.span()))};
  if (options.gpu) arguments.emplace_back("--gpu");
  Child child(*python, arguments);
  std::string last_line;
  std::size_t reported = 0;
  for (bool ended = false; !ended;) {
    ended = child.wait(100ms, [&](const std::string& line) { last_line = line; });
    for (std::size_t end = 0; (end = child.output().find('\n', reported)) != std::string::npos;
         reported = end + 1) {
      const auto row = nlohmann::json::parse(child.output().substr(reported, end - reported));
      options.report({.measured = measurement_of(row),
                      .baseline = measurement_of(row.at("baseline")),
                      .frame_bytes = row.at("frame_bytes"),
                      .transport = row.at("transport")});
    }
  }
  if (child.status() != 0) fail("{} -m headrace._bench failed: {}", python->string(), last_line);
}

}  // namespace headrace::bench
