#pragma once

#include <set>
#include <string>
#include <string_view>

namespace headrace {

/// By the kernel's numbers.
using Cores = std::set<unsigned>;

/// As `taskset -c` takes them: 0-7,16. Throws InputError.
Cores parse_cores(std::string_view text);
std::string format_cores(const Cores& cores);
Cores common(const Cores& one, const Cores& other);

/// Of the calling thread.
Cores allowed_cores();

/// Keeps the calling thread on these cores while it lives. Threads that it starts inherit them, and
/// memory that it touches first is near them.
class ScopedAffinity {
 public:
  explicit ScopedAffinity(const Cores& cores);
  ScopedAffinity(ScopedAffinity&&) = delete;
  ~ScopedAffinity();

 private:
  Cores before_;
};

}  // namespace headrace
