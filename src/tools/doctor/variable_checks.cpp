// Looks for UCX_ variables that force a slow path, or rule out every path.
#include <fmt/ranges.h>

#include <algorithm>
#include <array>

#include "core/names.hpp"
#include "tools/doctor/findings.hpp"
#include "transport/ucx/capabilities.hpp"
#include "transport/ucx/environment.hpp"

namespace headrace::doctor {
namespace {

std::string transports_lost(const protocol::Capabilities& ucx, bool has_gpu) {
  std::vector<std::string> lost;
  const auto lacks = [&](const char* family) { return devices_of(ucx, family).empty(); };
  if (lacks("shm")) lost.emplace_back("shared memory");
  if (lacks("rdma") && !ucx.rdma_ports.empty()) lost.emplace_back("RDMA");
  const auto has = [&](const char* prefix) { return has_transport(ucx, prefix); };
  if (has("ud_") && !has("rc_") && !has("dc_") && !has("srd/")) lost.emplace_back("zero-copy RDMA");
  if (lacks("cuda_ipc") && has_gpu) lost.emplace_back("CUDA IPC");
  return lost.empty() ? "" : fmt::format("rules out {}", fmt::join(lost, " and "));
}

/// Describes the harm that a variable does. Returns an empty string if it does none.
std::string harm_of(const protocol::Variable& variable, const protocol::Capabilities& ucx,
                    bool has_gpu) {
  const std::string name = variable.name.substr(std::min<std::size_t>(4, variable.name.size()));
  const std::string value = lower_case(variable.value);
  const bool off = is_off(variable);
  if (name == "TLS") return transports_lost(ucx, has_gpu);
  struct Rule {
    const char* name;
    bool holds;
    const char* harm;
  };
  const std::array rules{
      Rule{"MM_ERROR_HANDLING", off, "turns shared memory into TCP"},
      Rule{"SHM_DEVICES", devices_of(ucx, "shm").empty(), "rules out shared memory"},
      Rule{"RNDV_PIPELINE_ERROR_HANDLING", off, "rules out fast staging of device memory"},
      Rule{"TCP_PUT_ENABLE", off, "makes UCX emulate put over TCP"},
      Rule{"PROTO_ENABLE", off, "chooses UCX's old protocols, which hide the path that they take"},
      Rule{"MAX_RNDV_RAILS", value == "1", "keeps frames to one rail"},
      Rule{"ZCOPY_THRESH", value == "inf", "rules out zero-copy"},
      Rule{"RNDV_THRESH", value == "inf", "rules out rendezvous, by which copied frames travel"},
      // Over EFA there is no other way.
      Rule{"RNDV_SCHEME", value == "am" && !has_only_efa(ucx),
           "copies every frame through UCX's own buffers"},
      Rule{"IB_GPU_DIRECT_RDMA", off, "stages device memory through the host"},
      Rule{"MEM_EVENTS", off && !ucx.rdma_ports.empty(), "turns off UCX's cache of registrations"},
      Rule{"CUDA_IPC_CACHE", off, "maps device memory anew for each transfer"}};
  const auto rule =
      std::ranges::find_if(rules, [&](const Rule& one) { return name == one.name && one.holds; });
  return rule == rules.end() ? "" : rule->harm;
}

}  // namespace

Findings harmful_variables(const protocol::Capabilities& ucx, bool has_gpu) {
  if (const auto obstacle = why_unreachable(ucx)) {
    return {{"ucx-variables", Level::error, obstacle->cause, obstacle->fix}};
  }
  Findings findings;
  for (const protocol::Variable& variable : ucx.variables) {
    if (const std::string harm = harm_of(variable, ucx, has_gpu); !harm.empty()) {
      findings.push_back({"ucx-variables", Level::warning,
                          fmt::format("{} {}", describe(variable), harm), removal_of({variable})});
    }
  }
  return findings;
}

void check_variables(const Machine& machine, const protocol::Capabilities& ucx,
                     Findings& findings) {
  Findings found = harmful_variables(ucx, machine.gpu.has_value());
  for (const protocol::Variable& variable : ucx.variables) {
    // UCX also lists variables for hardware that is absent. It suggests a spelling, with "(maybe",
    // only for those that it does not know.
    const std::size_t named = machine.unused_variables.find(variable.name + " (maybe");
    if (named == std::string::npos) continue;
    const std::size_t end = machine.unused_variables.find(')', named);
    found.push_back({"ucx-variables", Level::warning,
                     "UCX ignores " + machine.unused_variables.substr(named, end + 1 - named),
                     removal_of({variable})});
  }
  if (found.empty()) {
    found.push_back({"ucx-variables", Level::ok,
                     ucx.variables.empty() ? "No UCX_ variable is set"
                                           : "None of these is known to force a slow path: " +
                                                 describe(ucx.variables)});
  }
  findings.insert(findings.end(), found.begin(), found.end());
}

}  // namespace headrace::doctor
