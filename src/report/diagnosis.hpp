// Messages that say where a run loses data, and what to do about it.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "assemble/assembler.hpp"
#include "report/report.hpp"
#include "report/slow_stage.hpp"

namespace headrace {

/// Says which ports lost packets or lag. If packets are spread over the ports `at_random`, the
/// ports are not compared with each other.
std::vector<std::string> port_notes(const Report& report, std::uint64_t window, bool at_random);

/// Reports signs that the layout or the frame's shape is wrong. If the relay was `overloaded`, gaps
/// are not taken for such a sign.
std::vector<std::string> assembly_notes(const AssemblyCounters& counters,
                                        const AssemblyRules& rules, bool overloaded);

/// Each of these says what is full, and how to fix it.
inline constexpr const char* kFullSocketFix =
    "unless a warning names another cause, a buffer is full. Spread the stream over more ports, or "
    "raise source.threads, or source.socket_buffer and the sysctl net.core.rmem_max (for ethernet "
    "and xdp: source.ring, and `ethtool -G`)";
std::string stalled_output_fix(const Report& report);
std::string overload_fix(const Report& report, const std::optional<SlowStage>& slow);
std::string no_credit_fix(const Report& report, const std::string& group);

/// Whether a relay whose source gives frames is to blame for those that go missing upstream.
bool holds_upstream_back(const Report& report, const std::optional<SlowStage>& slow);

/// Warns of overload while the relay runs. Each warning names the one step that is full. The pause
/// between repeats doubles each time, up to an hour.
class OverloadWatch {
 public:
  void look(const Report& report, Time time);

 private:
  struct Condition {
    std::uint64_t count = 0;
    Time quiet_until;
    Duration pause = 10s;
  };

  /// Whether `count` has risen and the pause since the last warning is over.
  bool due(const std::string& condition, std::uint64_t count, Time time);

  void look_at_input(const Report& report, Time time);

  std::map<std::string, Condition> conditions_;
  Report previous_;
  bool deferred_ = false;
  std::uint64_t looks_held_back_ = 0;
};

}  // namespace headrace
