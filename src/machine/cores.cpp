#include "machine/cores.hpp"

#include <sched.h>

#include <algorithm>
#include <iterator>

#include "core/fail.hpp"
#include "core/units.hpp"

namespace headrace {
namespace {

bool run_on(const Cores& cores) {
  cpu_set_t set;
  CPU_ZERO(&set);
  for (const unsigned core : cores) CPU_SET(core, &set);
  return sched_setaffinity(0, sizeof set, &set) == 0;
}

}  // namespace

Cores parse_cores(std::string_view text) {
  Cores cores;
  for (std::size_t begin = 0; begin <= text.size();) {
    const std::size_t end = std::min(text.find(',', begin), text.size());
    std::string item(text.substr(begin, end - begin));
    std::erase(item, ' ');
    const std::size_t dash = item.find('-');
    const std::uint64_t first = parse_count(item.substr(0, dash));
    const std::uint64_t last =
        dash == std::string::npos ? first : parse_count(item.substr(dash + 1));
    if (first > last || last >= CPU_SETSIZE)
      reject("'{}' is not a valid range of cores; write a list such as 0-7,16", item);
    for (auto core = static_cast<unsigned>(first); core <= last; ++core) cores.insert(core);
    begin = end + 1;
  }
  return cores;
}

std::string format_cores(const Cores& cores) {
  std::string text;
  for (const unsigned core : cores) {
    if (core == 0 || !cores.contains(core - 1)) {
      text += fmt::format("{}{}", text.empty() ? "" : ",", core);
    } else if (!cores.contains(core + 1)) {
      text += fmt::format("-{}", core);
    }
  }
  return text;
}

Cores common(const Cores& one, const Cores& other) {
  Cores both;
  std::ranges::set_intersection(one, other, std::inserter(both, both.end()));
  return both;
}

Cores allowed_cores() {
  cpu_set_t set;
  Cores cores;
  if (sched_getaffinity(0, sizeof set, &set) != 0) return cores;
  for (unsigned core = 0; core < CPU_SETSIZE; ++core) {
    if (CPU_ISSET(core, &set)) cores.insert(core);
  }
  return cores;
}

ScopedAffinity::ScopedAffinity(const Cores& cores) : before_(allowed_cores()) {
  if (cores != before_ && !run_on(cores)) {
    fail("cannot run on cores {}: {}; change placement.cores", format_cores(cores), errno_text());
  }
}

ScopedAffinity::~ScopedAffinity() { run_on(before_); }

}  // namespace headrace
