#include "core/headroom.hpp"

#include <fcntl.h>
#include <fmt/format.h>
#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <climits>
#include <fstream>
#include <new>
#include <system_error>

#include "core/fail.hpp"
#include "core/units.hpp"

namespace headrace {
namespace {

// These are the sums of all claims. A lock could be inherited, held, by a forked child.
std::atomic<std::size_t> claimed_descriptors{0};
std::atomic<std::size_t> claimed_bytes{0};
constexpr Headroom kMargin{3, 8 * kMiB};

rlim_t limit_of(int resource) {
  rlimit limit{};
  return getrlimit(resource, &limit) == 0 ? limit.rlim_cur : RLIM_INFINITY;
}

std::string lack_of_descriptors(std::size_t needed) {
  const auto limit = static_cast<int>(std::min<rlim_t>(limit_of(RLIMIT_NOFILE), INT_MAX));
  // The kernel hands out the lowest numbers first, so a search from the top is usually short.
  std::size_t free = 0;
  for (int number = limit - 1; number >= 0 && free < needed; --number) {
    if (fcntl(number, F_GETFD) < 0) ++free;
  }
  if (free == needed) return {};
  return fmt::format("too few of the {} file descriptors are free; raise `ulimit -n`", limit);
}

std::string lack_of_memory(std::size_t needed) {
  const rlim_t all_limit = limit_of(RLIMIT_AS);
  const rlim_t data_limit = limit_of(RLIMIT_DATA);
  if (needed == 0 || (all_limit == RLIM_INFINITY && data_limit == RLIM_INFINITY)) return {};
  // proc_pid_statm(5): the first field counts all pages, and the sixth those of data and the stack.
  rlim_t all = 0;
  rlim_t other = 0;
  rlim_t data = 0;
  std::ifstream("/proc/self/statm") >> all >> other >> other >> other >> other >> data;
  const auto left = [page = static_cast<rlim_t>(sysconf(_SC_PAGESIZE))](rlim_t limit, rlim_t used) {
    return limit - std::min(limit, used * page);
  };
  const rlim_t free = std::min(left(all_limit, all), left(data_limit, data));
  if (free >= needed) return {};
  return fmt::format("too little memory is left; raise `ulimit -{}`",
                     free == left(all_limit, all) ? 'v' : 'd');
}

}  // namespace

std::string lack_of(Headroom needed) {
  std::string lack = lack_of_descriptors(needed.descriptors);
  return lack.empty() ? lack_of_memory(needed.bytes) : lack;
}

Claim::Claim(Headroom needed) : held_(needed) {
  const std::string lack =
      lack_of({(claimed_descriptors += needed.descriptors) + kMargin.descriptors,
               (claimed_bytes += needed.bytes) + kMargin.bytes});
  if (lack.empty()) return;
  reduce_to({});
  fail("no room for a connection: {}", lack);
}

void Claim::reduce_to(Headroom less) {
  claimed_descriptors -= held_.descriptors - less.descriptors;
  claimed_bytes -= held_.bytes - less.bytes;
  held_ = less;
}

std::string message_of(const std::exception& error) {
  if (dynamic_cast<const std::bad_alloc*>(&error) != nullptr)
    return fmt::format("out of memory; {}", kMemoryAdvice);
  const auto* system = dynamic_cast<const std::system_error*>(&error);
  if (system != nullptr && system->code() == std::errc::resource_unavailable_try_again) {
    return "cannot start a thread, as the process may have no more threads or no more memory; "
           "raise `ulimit -u`, `ulimit -v` or the container's limit of processes";
  }
  return error.what();
}

std::string message_of(const std::exception_ptr& error) try {
  std::rethrow_exception(error);
} catch (const std::exception& standard) {
  return message_of(standard);
} catch (...) {
  return "an exception of an unknown type";
}

}  // namespace headrace
