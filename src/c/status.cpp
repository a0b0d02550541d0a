#include "c/status.hpp"

#include <string>

#include "core/headroom.hpp"
#include "headrace/error.hpp"

namespace headrace::c {
namespace {

thread_local std::string kept_message;
thread_local const char* latest_message = "";

headrace_status keep_message(headrace_status status) noexcept {
  try {
    kept_message = message_of(std::current_exception());
    latest_message = kept_message.c_str();
  } catch (...) {
    latest_message = "out of memory";
  }
  return status;
}

}  // namespace

headrace_status status_of_exception() noexcept try { throw; } catch (const InputError&) {
  return keep_message(HEADRACE_INPUT_ERROR);
} catch (...) {
  return keep_message(HEADRACE_ERROR);
}

}  // namespace headrace::c

const char* headrace_error_message() { return headrace::c::latest_message; }
