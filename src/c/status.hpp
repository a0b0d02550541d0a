// Turns exceptions into the C API's statuses.
#pragma once

#include <type_traits>

#include "headrace/headrace.h"

namespace headrace::c {

/// Keeps the message of the exception that is being handled, and returns its status.
headrace_status status_of_exception() noexcept;

/// Runs the body of a C function. A body that returns nothing has succeeded.
template <typename Body>
headrace_status guard(const Body& body) noexcept try {
  if constexpr (std::is_void_v<decltype(body())>) {
    body();
    return HEADRACE_OK;
  } else {
    return body();
  }
} catch (...) {
  return status_of_exception();
}

}  // namespace headrace::c
