#include "transport/ucx/log.hpp"

#include <dlfcn.h>
#include <ucp/api/ucp.h>
#include <ucs/debug/log_def.h>

#include <array>
#include <cstdio>
#include <mutex>

#include "core/guarded.hpp"
#include "core/log.hpp"

namespace headrace::ucx {
namespace {

Guarded<std::string>& unused() {
  static Guarded<std::string> warning;
  return warning;
}

__attribute__((format(printf, 6, 0))) ucs_log_func_rc_t
forward(const char* /*file*/, unsigned /*line*/, const char* /*function*/, ucs_log_level_t level,
        const ucs_log_component_config_t* /*component*/, const char* format, va_list arguments) {
  // Lines that the user asked for with UCX_LOG_LEVEL are left for UCX to print.
  if (level > UCS_LOG_LEVEL_WARN) return UCS_LOG_FUNC_RC_CONTINUE;
  std::array<char, 1024> text{};
  std::vsnprintf(text.data(), text.size(), format, arguments);
  if (std::string_view(text.data()).starts_with("unused env"))
    unused().with([&](std::string& warning) { warning = text.data(); });
  static std::mutex mutex;
  static log::Throttle throttle(log::Logger(), 20, 10s);
  static std::array<char, 1024> last{};
  static Time quiet_until;
  const std::scoped_lock lock(mutex);
  // UCX can repeat one complaint dozens of times within one call.
  if (text == last && now() < quiet_until) return UCS_LOG_FUNC_RC_STOP;
  last = text;
  quiet_until = now() + 10s;
  throttle.add(fmt::format("{}{}", log::kUcxPrefix, text.data()), now());
  return UCS_LOG_FUNC_RC_STOP;
}

}  // namespace

void log_to_stderr() { ucs_log_push_handler(forward); }

std::string unused_variables() { return unused().get(); }

std::filesystem::path library() {
  Dl_info found{};
  // A string in libucp is looked up, since a function's address may be that of a stub in this
  // program.
  return dladdr(ucp_get_version_string(), &found) != 0 ? found.dli_fname : "";
}

std::string version() { return ucp_get_version_string(); }

}  // namespace headrace::ucx
