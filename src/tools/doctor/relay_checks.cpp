#include <fmt/ranges.h>

#include <algorithm>

#include "tools/doctor/findings.hpp"
#include "transport/path/path.hpp"
#include "transport/ucx/capabilities.hpp"
#include "transport/ucx/environment.hpp"

namespace headrace::doctor {
namespace {

/// Returns the kinds of memory to probe, starting with the one that a consumer would use.
std::vector<MemoryKind> kinds_to_try(const Machine& machine) {
  if (machine.wanted != MemoryKind::automatic) return {machine.wanted};
  if (!machine.gpu) return {MemoryKind::host};
  if (!machine.ucx || !machine.ucx->cuda) return {MemoryKind::pinned, MemoryKind::host};
  if (machine.gpu->integrated) return {MemoryKind::pinned, MemoryKind::host, MemoryKind::device};
  return {MemoryKind::device, MemoryKind::pinned, MemoryKind::host};
}

std::string summary(const protocol::Capabilities& capabilities) {
  const std::vector<std::string> ports = devices_of(capabilities, "rdma");
  return fmt::format("UCX {} {} CUDA, {}, {}", capabilities.ucx_version,
                     capabilities.cuda ? "with" : "without",
                     ports.empty() ? "no RDMA" : fmt::format("RDMA on {}", fmt::join(ports, " ")),
                     describe(capabilities.variables));
}

Finding compare_ends(const protocol::Welcome& relay, const protocol::Capabilities& own) {
  const std::string facts =
      fmt::format("The relay has {} memory and {}. This end has {}", name_of(relay.pool.memory),
                  summary(relay.capabilities), summary(own));
  const std::string& theirs = relay.capabilities.ucx_version;
  if (theirs == own.ucx_version) return {"both-ends", Level::ok, facts};
  return {"both-ends", Level::warning, facts + ". Different versions of UCX can fail in mid-stream",
          fmt::format("micromamba install -c conda-forge ucx={}", theirs)};
}

bool can_receive(const Machine& machine) {
  if (!machine.ucx || why_unreachable(*machine.ucx)) return false;
  if (machine.wanted == MemoryKind::device) return machine.gpu && machine.ucx->cuda;
  return machine.wanted != MemoryKind::pinned || machine.gpu;
}

void add_once(const protocol::PathDiagnosis& diagnosis, Level level, Findings& findings) {
  if (diagnosis.id.empty() || std::ranges::count(findings, diagnosis.id, &Finding::id) > 0) return;
  findings.push_back(
      {diagnosis.id, diagnosis.is_fault() ? level : Level::ok, diagnosis.cause, diagnosis.fix});
}

}  // namespace

std::optional<ProbeResult> check_relay(const Machine& machine, const Address& relay,
                                       const std::string& token, Findings& findings) {
  if (!can_receive(machine)) {
    findings.push_back({"relay", Level::error,
                        "The relay was not tried, because of the errors above",
                        fmt::format("headrace doctor {}  # after their fixes", relay.text())});
    return std::nullopt;
  }
  const std::vector<MemoryKind> kinds = kinds_to_try(machine);
  ProbeResult probe = probe_relay(relay, token, kinds);
  if (probe.welcome) {
    findings.push_back(compare_ends(*probe.welcome, probe.own));
    const bool uses_gpu = probe.welcome->pool.memory == MemoryKind::device;
    for (const Finding& found : harmful_variables(probe.welcome->capabilities, uses_gpu)) {
      findings.push_back({"relay-variables", found.level, "At the relay, " + found.message,
                          found.fix + "  # for the relay"});
    }
  }
  if (probe.obstacle)
    findings.push_back({"relay", Level::error, probe.obstacle->cause, probe.obstacle->fix});
  if (probe.obstacle || !probe.welcome) return std::nullopt;
  if (const auto why = shortfall(probe.path, probe.welcome->require)) {
    findings.push_back({"path", Level::error, "The relay would refuse this consumer: " + *why,
                        probe.path.diagnosis.fix.empty()
                            ? "headrace run --set output.require=null ..."
                            : probe.path.diagnosis.fix});
  } else {
    findings.push_back({"path", Level::ok,
                        fmt::format("Frames would reach {} memory {}", name_of(kinds.front()),
                                    describe(probe.path))});
  }
  add_once(probe.path.diagnosis, Level::warning, findings);
  for (const ProbeResult::Row& row : probe.rows) {
    // Slow transfers are reported even if this consumer would map the pool, as others may not.
    const bool matters = !row.put || row.path.movement == Movement::emulated;
    if (row.memory != kinds.front() || !matters) continue;
    protocol::PathDiagnosis diagnosis = row.path.diagnosis;
    if (maps_pool(probe.path) && !row.put)
      diagnosis.cause += ". That concerns only consumers that cannot map the pool";
    add_once(diagnosis, Level::warning, findings);
  }
  return probe;
}

}  // namespace headrace::doctor
