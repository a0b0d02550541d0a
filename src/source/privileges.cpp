#include "source/privileges.hpp"

#include <fmt/ranges.h>

#include <filesystem>

#include "core/fail.hpp"

namespace headrace {
namespace {

std::string quoted_for_shell(const std::string& word) {
  std::string quoted = "'";
  for (const char letter : word) quoted += letter == '\'' ? "'\\''" : std::string(1, letter);
  return quoted + "'";
}

}  // namespace

std::string how_to_grant(const std::vector<std::string_view>& capabilities) {
  std::error_code ignored;
  const auto program = std::filesystem::read_symlink("/proc/self/exe", ignored);
  // The loader ignores $ORIGIN in a program that has capabilities of its own.
  if (std::filesystem::exists(program.parent_path() / "../lib/ucx", ignored)) {
    return fmt::format(
        "sudo setpriv --reuid $UID --regid $(id -g) --init-groups --inh-caps +{0} --ambient-caps "
        "+{0} {1} ...",
        fmt::to_string(fmt::join(capabilities, ",+")), quoted_for_shell(program));
  }
  return fmt::format("sudo setcap cap_{}+ep {}", fmt::join(capabilities, ",cap_"),
                     quoted_for_shell(program));
}

void reject_for_xdp_privileges(std::string_view action, std::string_view also) {
  std::vector<std::string_view> names{"net_raw", "net_admin", "bpf", "ipc_lock"};
  if (!also.empty()) names.push_back(also);
  reject("an xdp source lacks the privileges to {} (in Docker: --cap-add {}); run: {}", action,
         fmt::join(names, " --cap-add "), how_to_grant(names));
}

}  // namespace headrace
