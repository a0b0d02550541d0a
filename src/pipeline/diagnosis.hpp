// Saying in words where a run loses data, and what to do about it.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "assemble/assembler.hpp"
#include "pipeline/report.hpp"

namespace headrace {

/// Which ports lost packets or lag. Those that are dealt packets `at_random` are not compared.
std::vector<std::string> port_notes(const Report& report, std::uint64_t window, bool at_random);

/// Signs that the layout or the frame's shape is wrong. Where the relay was `overloaded`, that
/// explains the gaps.
std::vector<std::string> assembly_notes(const AssemblyTally& tally, const AssemblyRules& rules,
                                        bool overloaded);

/// How a stream is doing. docs/monitoring.md lists the states and the steps.
struct Health {
  std::string state;
  /// The step that is to blame, if any.
  std::string bottleneck;
  std::string text;
};

/// On what has happened since `earlier`.
Health health_of(const Report& report, const Report& earlier, bool outputs_stalled);

/// Warns of overload while the relay runs. Each warning names the one stage that is full, and
/// comes less often the longer the trouble lasts.
class OverloadWatch {
 public:
  /// `outputs_stalled` says whether the engine has waited for the pool since the last look.
  void look(const Report& report, bool outputs_stalled, Time time);

 private:
  struct Trouble {
    std::uint64_t count = 0;
    Time quiet_until;
    Duration pause = 10s;
  };

  /// Whether `count` has risen, and it is time to say so.
  bool due(const std::string& trouble, std::uint64_t count, Time time);

  std::map<std::string, Trouble> troubles_;
};

}  // namespace headrace
