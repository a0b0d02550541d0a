// What the process may still use before it reaches a limit, and what to say when it has.
#pragma once

#include <cstddef>
#include <exception>
#include <string>

namespace headrace {

inline constexpr const char* kMemoryAdvice =
    "raise `ulimit -v` and `ulimit -d`, free some memory, or choose smaller buffers";

struct Headroom {
  std::size_t descriptors = 0;
  std::size_t bytes = 0;  ///< Of address space.
};

/// Returns the cause and the fix if the process's limits leave less than `needed`, and otherwise an
/// empty string. It takes none of what it counts, so it cannot make another thread run short.
std::string lack_of(Headroom needed);

/// Returns an exception's message. The standard library's for a lack of memory or of a thread are
/// replaced by ones that name the cause and the fix.
std::string message_of(const std::exception& error);
std::string message_of(const std::exception_ptr& error);

}  // namespace headrace
