#include "transport/ucx/environment.hpp"

#include <dlfcn.h>
#include <fmt/format.h>
#include <ucs/type/status.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <filesystem>
#include <fstream>

#include "core/names.hpp"

namespace headrace {
namespace {

namespace fs = std::filesystem;
using protocol::Variable;

/// Returns the folders in the order that UCX reads them. A later file overrides an earlier one.
std::vector<fs::path> config_folders() {
  std::vector<fs::path> folders{"/etc/ucx"};
  if (Dl_info library{}; dladdr(ucs_status_string(UCS_OK), &library) != 0) {
    folders.push_back(fs::path(library.dli_fname).parent_path() / "../etc/ucx");
  }
  for (const char* name : {"HOME", "UCX_CONFIG_DIR"}) {
    if (const char* folder = secure_getenv(name)) folders.emplace_back(folder);
  }
  folders.emplace_back(".");
  return folders;
}

void set(std::vector<Variable>& variables, const std::string& line, const std::string& file) {
  const std::size_t equals = line.find('=');
  if (equals == std::string::npos) return;
  const std::string name(without_blanks(line.substr(0, equals)));
  std::erase_if(variables, [&](const Variable& earlier) { return earlier.name == name; });
  variables.push_back({name, std::string(without_blanks(line.substr(equals + 1))), file});
}

void read_file(const fs::path& file, std::vector<Variable>& variables) {
  std::error_code ignored;
  std::ifstream lines(file);
  bool conditional = false;
  for (std::string line; std::getline(lines, line);) {
    line = without_blanks(line.substr(0, line.find_first_of("#;")));
    if (line.starts_with("UCX_")) {
      if (!conditional) set(variables, line, fs::canonical(file, ignored));
    } else if (!line.empty()) {
      // A line such as `CPU model=Grace` makes the rest of its section conditional.
      conditional = !line.starts_with('[');
    }
  }
}

}  // namespace

std::vector<Variable> own_variables() {
  std::vector<Variable> variables;
  for (const fs::path& folder : config_folders()) read_file(folder / "ucx.conf", variables);
  for (char** entry = environ; *entry != nullptr; ++entry) {
    if (std::string_view(*entry).starts_with("UCX_")) set(variables, *entry, "");
  }
  return variables;
}

std::optional<Variable> find_variable(const std::vector<Variable>& variables,
                                      std::initializer_list<std::string_view> names) {
  for (const std::string_view name : names) {
    const auto found = std::ranges::find(variables, name, &Variable::name);
    if (found != variables.end()) return *found;
  }
  return std::nullopt;
}

bool is_off(const Variable& variable) {
  const std::string value = lower_case(variable.value);
  return value == "n" || value == "no" || value == "off" || value == "0";
}

std::string describe(const Variable& variable) {
  return fmt::format("{}={}{}{}", variable.name, variable.value,
                     variable.file.empty() ? "" : " in ", variable.file);
}

std::string describe(const std::vector<Variable>& variables) {
  std::string text;
  for (const Variable& variable : variables)
    text += (text.empty() ? "" : ", ") + describe(variable);
  return text.empty() ? "no UCX_ variable" : text;
}

std::string removal_of(const std::vector<Variable>& variables) {
  std::string command;
  for (const auto& [name, value, file] : variables) {
    if (!command.empty()) command += "; ";
    command +=
        file.empty() ? "unset " + name : fmt::format("sed -i 's/^ *{} *=/#&/' '{}'", name, file);
  }
  return command;
}

}  // namespace headrace
