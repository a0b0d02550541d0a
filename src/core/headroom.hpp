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

/// Headroom that is set aside for work under way, such as a connection that UCX is setting up. UCX
/// aborts the process if it runs out in the middle of that. A claim binds only other claims, so a
/// margin is kept for everything else.
class Claim {
 public:
  /// Throws Error if there is not enough for this claim beside all the others.
  explicit Claim(Headroom needed);
  Claim(Claim&&) = delete;
  ~Claim() { reduce_to({}); }

  /// Call this when the rest has been taken, or is no longer needed.
  void reduce_to(Headroom less);

 private:
  Headroom held_;
};

/// Returns an exception's message. The standard library's for a lack of memory or of a thread are
/// replaced by ones that name the cause and the fix.
std::string message_of(const std::exception& error);
std::string message_of(const std::exception_ptr& error);

}  // namespace headrace
