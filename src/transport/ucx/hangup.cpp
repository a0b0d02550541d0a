// Gives SIGHUP back to the program. As it is loaded, UCX installs a handler that turns on its most
// detailed logging, so a closed terminal would flood the output and not end the process.
#include <dlfcn.h>
#include <ucs/config/global_opts.h>
#include <ucs/debug/debug.h>
#include <ucs/type/status.h>

#include <array>
#include <csignal>

#include "core/names.hpp"
#include "transport/ucx/environment.hpp"

namespace headrace::ucx {
namespace {

bool handles_hangup() {
  struct sigaction action{};
  Dl_info handler{};
  Dl_info library{};
  return sigaction(SIGHUP, nullptr, &action) == 0 &&
         dladdr(reinterpret_cast<void*>(action.sa_handler), &handler) != 0 &&
         dladdr(ucs_status_string(UCS_OK), &library) != 0 && handler.dli_fbase == library.dli_fbase;
}

/// The loader runs this after UCX's own constructor, and before the program's `main`.
[[gnu::constructor]] void give_back_hangup() {
  if (!handles_hangup()) return;
  const std::vector<protocol::Variable> variables = own_variables();
  const auto asked = find_variable(variables, {"UCX_DEBUG_SIGNO"});
  if (asked && !is_off(*asked)) return;
  // This restores the earlier action, so a signal that nohup had ignored is ignored again.
  ucs_debug_disable_signal(SIGHUP);

  // A signal that came in between has left its mark in the log level. It is undone and passed on.
  const auto chosen = find_variable(variables, {"UCX_LOG_LEVEL"});
  const std::string wanted = chosen ? lower_case(chosen->value) : "warn";
  std::array<char, 32> level{};
  if (ucs_global_opts_get_value("LOG_LEVEL", level.data(), level.size()) == UCS_OK &&
      lower_case(level.data()) == "data" && wanted != "data") {
    ucs_global_opts_set_value("LOG_LEVEL", wanted.c_str());
    std::raise(SIGHUP);
  }
}

}  // namespace
}  // namespace headrace::ucx
