#include <fmt/ranges.h>

#include <algorithm>

#include "doctor/findings.hpp"
#include "headrace/error.hpp"
#include "transport/path.hpp"
#include "transport/traits.hpp"

namespace headrace::doctor {
namespace {

/// The one that a consumer would use comes first.
std::vector<MemoryKind> kinds_to_try(const Machine& machine) {
  if (machine.wanted != MemoryKind::automatic) return {machine.wanted};
  if (!machine.gpu) return {MemoryKind::host};
  if (!machine.ucx || !machine.ucx->cuda) return {MemoryKind::pinned, MemoryKind::host};
  if (machine.gpu->integrated) return {MemoryKind::pinned, MemoryKind::host, MemoryKind::device};
  return {MemoryKind::device, MemoryKind::pinned, MemoryKind::host};
}

std::string summary(const protocol::Traits& traits) {
  const std::vector<std::string> ports = devices_of(traits, "rdma");
  return fmt::format("UCX {} {} CUDA, {}, {}", traits.ucx_version, traits.cuda ? "with" : "without",
                     ports.empty() ? "no RDMA" : fmt::format("RDMA on {}", fmt::join(ports, " ")),
                     traits.variables.empty()
                         ? "no variables"
                         : fmt::format("{}", fmt::join(traits.variables, " ")));
}

Finding compare_ends(const Visit& visit) {
  const std::string facts = fmt::format("The relay has {} memory and {}. This end has {}",
                                        name_of(visit.welcome.pool.memory),
                                        summary(visit.welcome.traits), summary(visit.own));
  const std::string& theirs = visit.welcome.traits.ucx_version;
  if (theirs == visit.own.ucx_version) return {"both-ends", Level::ok, facts};
  return {"both-ends", Level::warning, facts + ". Different versions of UCX can fail in mid-stream",
          fmt::format("micromamba install -c conda-forge ucx={}", theirs)};
}

void add_once(const protocol::Slowness& slowness, Level level, Findings& findings) {
  if (slowness.id.empty() || std::ranges::count(findings, slowness.id, &Finding::id) > 0) return;
  findings.push_back(
      {slowness.id, slowness.is_fault() ? level : Level::ok, slowness.cause, slowness.fix});
}

}  // namespace

std::optional<Visit> check_relay(const Machine& machine, const Address& relay,
                                 const std::string& token, Findings& findings) try {
  const std::vector<MemoryKind> kinds = kinds_to_try(machine);
  Visit visit(relay, token, kinds);
  findings.push_back(compare_ends(visit));
  if (const auto why = shortfall(visit.path, visit.welcome.require)) {
    findings.push_back({"path", Level::error, "The relay would refuse this consumer: " + *why,
                        visit.path.slowness.fix.empty()
                            ? "headrace run --set output.require=null ..."
                            : visit.path.slowness.fix});
  } else {
    findings.push_back({"path", Level::ok,
                        fmt::format("Frames would reach {} memory {}", name_of(kinds.front()),
                                    describe(visit.path))});
  }
  add_once(visit.path.slowness, Level::warning, findings);
  for (const Visit::Row& row : visit.rows) {
    // Also beside a path in place, since consumers that find no room there get copies.
    const bool matters = !row.put || row.path.movement == Movement::emulated;
    if (row.memory == kinds.front() && matters)
      add_once(row.path.slowness, Level::warning, findings);
  }
  return visit;
} catch (const Error& error) {
  findings.push_back(
      {"relay", Level::error, error.what(),
       fmt::format("ss -tlpn 'sport = {}'  # on the relay's machine", relay.port())});
  return std::nullopt;
}

}  // namespace headrace::doctor
