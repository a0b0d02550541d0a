#pragma once

#include <set>
#include <string>
#include <string_view>

namespace headrace {

/// A set of cores, numbered as the kernel numbers them.
using Cores = std::set<unsigned>;

/// Reads a list in the form of `taskset -c`, such as 0-7,16. Throws InputError.
Cores parse_cores(std::string_view text);
std::string format_cores(const Cores& cores);
Cores common(const Cores& one, const Cores& other);

/// The cores that the calling thread may run on.
Cores allowed_cores();

/// Keeps the calling thread on these cores while this object lives. New threads inherit the cores,
/// and the kernel allocates the memory that they touch first on the same NUMA node.
class ScopedAffinity {
 public:
  explicit ScopedAffinity(const Cores& cores);
  ScopedAffinity(ScopedAffinity&&) = delete;
  ~ScopedAffinity();

 private:
  Cores before_;
};

}  // namespace headrace
