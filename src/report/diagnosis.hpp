// Saying in words where a run loses data, and what to do about it.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "assemble/assembler.hpp"
#include "report/report.hpp"

namespace headrace {

/// Which ports lost packets or lag. Those that are dealt packets `at_random` are not compared.
std::vector<std::string> port_notes(const Report& report, std::uint64_t window, bool at_random);

/// Signs that the layout or the frame's shape is wrong. Where the relay was `overloaded`, that
/// explains the gaps.
std::vector<std::string> assembly_notes(const AssemblyCounters& counters,
                                        const AssemblyRules& rules, bool overloaded);

/// What is full, and what to do about it.
inline constexpr const char* kFullSocketFix =
    "a buffer is full. Spread the stream over more ports, or raise source.socket_buffer and the "
    "sysctl net.core.rmem_max (for ethernet: source.ring, and `ethtool -G`)";
std::string stalled_output_fix(const Report& report);
std::string no_buffer_fix(const Report& report);
std::string no_credit_fix(const Report& report, const std::string& group);

/// Warns of overload while the relay runs. Each warning names the one stage that is full, and
/// comes less often the longer the trouble lasts.
class OverloadWatch {
 public:
  void look(const Report& report, Time time);

 private:
  struct Condition {
    std::uint64_t count = 0;
    Time quiet_until;
    Duration pause = 10s;
  };

  /// Whether `count` has risen, and it is time to say so.
  bool due(const std::string& condition, std::uint64_t count, Time time);

  std::map<std::string, Condition> conditions_;
};

}  // namespace headrace
