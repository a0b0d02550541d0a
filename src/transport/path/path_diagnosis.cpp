#include "transport/path/path_diagnosis.hpp"

#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <optional>
#include <set>

#include "core/names.hpp"
#include "transport/path/path.hpp"
#include "transport/ucx/capabilities.hpp"
#include "transport/ucx/environment.hpp"

namespace headrace {
namespace {

using protocol::Capabilities;
using protocol::PathDiagnosis;

constexpr std::size_t kRailsByDefault = 2;
constexpr const char* kEfaCopies = "UCX cannot read or write over EFA while it handles failures";

struct End {
  const char* name;
  const Capabilities& capabilities;
};

std::array<End, 2> both(const PathEnds& ends) {
  return {{{"the relay", ends.relay}, {"the consumer", ends.consumer}}};
}

bool crosses_efa(const PathEnds& ends) {
  return has_only_efa(ends.relay) || has_only_efa(ends.consumer);
}

/// Attributes the symptom to the first of these variables that this end has set.
std::optional<PathDiagnosis> attribute(const PathDiagnosis& symptom, const End& end,
                                       std::initializer_list<std::string_view> names) {
  const auto variable = find_variable(end.capabilities.variables, names);
  if (!variable) return std::nullopt;
  return PathDiagnosis{symptom.id,
                       fmt::format("{}: {} has {}", symptom.cause, end.name, describe(*variable)),
                       fmt::format("{}  # for {}", removal_of({*variable}), end.name)};
}

/// Attributes the symptom to a variable only if the variable is set to off.
std::optional<PathDiagnosis> attribute_if_off(const PathDiagnosis& symptom, const End& end,
                                              std::string_view name) {
  const auto variable = find_variable(end.capabilities.variables, {name});
  return variable && is_off(*variable) ? attribute(symptom, end, {name}) : std::nullopt;
}

bool is_set_to(const Capabilities& capabilities, std::string_view name,
               std::initializer_list<std::string_view> values) {
  const auto variable = find_variable(capabilities.variables, {name});
  return variable && std::ranges::count(values, lower_case(variable->value)) > 0;
}

bool forces_staging(const Capabilities& capabilities) {
  return is_set_to(capabilities, "UCX_RNDV_SCHEME", {"get_ppln", "put_ppln"});
}

PathDiagnosis because(const PathDiagnosis& symptom, const std::string& cause, std::string fix) {
  return {symptom.id, fmt::format("{}: {}", symptom.cause, cause), std::move(fix)};
}

PathDiagnosis tcp_within_a_machine(const PathEnds& ends) {
  const PathDiagnosis symptom{"tcp-fallback",
                              "TCP within one machine is several times slower than shared memory"};
  if (ends.relay.user != ends.consumer.user) {
    return because(
        symptom,
        fmt::format("the relay runs as user {} and the consumer as {}, who share no memory",
                    ends.relay.user, ends.consumer.user),
        fmt::format("sudo -u '#{}' headrace recv ...", ends.relay.user));
  }
  for (const End& end : both(ends)) {
    if (devices_of(end.capabilities, "shm").empty()) {
      if (auto found = attribute(symptom, end, {"UCX_TLS", "UCX_SHM_DEVICES"})) return *found;
      return because(symptom, fmt::format("{}'s UCX has no shared memory", end.name),
                     fmt::format("ucx_info -d | grep Transport  # for {}", end.name));
    }
    if (auto found = attribute_if_off(symptom, end, "UCX_MM_ERROR_HANDLING")) return *found;
    if (!is_at_least(end.capabilities, 18)) {
      return because(symptom,
                     fmt::format("{} has UCX {}, which shares no memory when it handles failures",
                                 end.name, end.capabilities.ucx_version),
                     "micromamba install -c conda-forge 'ucx>=1.21'  # and build against it");
    }
  }
  return because(symptom, "UCX finds no memory that both ends can share, as between containers",
                 "docker run --ipc=host --pid=host --network=host ...");
}

PathDiagnosis tcp_between_machines(const PathEnds& ends) {
  if (ends.relay.rdma_ports.empty() && ends.consumer.rdma_ports.empty()) {
    return {"no-rdma", "Neither machine has an active RDMA port", "headrace doctor  # on each"};
  }
  const PathDiagnosis symptom{"tcp-fallback", "Frames take TCP rather than RDMA"};
  for (const End& end : both(ends)) {
    if (end.capabilities.rdma_ports.empty()) {
      return because(symptom, fmt::format("{} has no active RDMA port", end.name),
                     fmt::format("rdma link show  # on {}'s machine", end.name));
    }
    if (!devices_of(end.capabilities, "rdma").empty()) continue;
    if (!end.capabilities.devices.empty() &&
        !find_variable(end.capabilities.variables, {"UCX_TLS"})) {
      return because(symptom, "output.devices names no RDMA port",
                     fmt::format("headrace run --set 'output.devices=[\"{}\"]' ...",
                                 end.capabilities.rdma_ports.front()));
    }
    if (auto found = attribute(symptom, end, {"UCX_TLS", "UCX_NET_DEVICES"})) return *found;
    return because(symptom,
                   fmt::format("{}'s UCX does not use {}", end.name,
                               fmt::join(end.capabilities.rdma_ports, ", ")),
                   fmt::format("headrace doctor  # on {}'s machine", end.name));
  }
  if (has_only_efa(ends.relay) && has_only_efa(ends.consumer)) {
    if (is_set_to(ends.relay, "UCX_RNDV_SCHEME", {"am"})) {
      return because(symptom, "both ends have EFA, but UCX does not connect them by it",
                     "ucx_info -d | grep -A1 'Transport: srd'  # at both ends");
    }
    return because(symptom, fmt::format("{}, so it may prefer TCP", kEfaCopies),
                   "export UCX_RNDV_SCHEME=am  # at both ends, to send messages over EFA; keep "
                   "whichever is faster");
  }
  return because(symptom, "both ends have RDMA, but UCX finds no route between their ports",
                 "rdma link show && ip route  # at both ends; two ports must be on one fabric or "
                 "have a route");
}

PathDiagnosis emulation(const PathEnds& ends) {
  const PathDiagnosis symptom{"emulation", "UCX emulates put in software, through both CPUs"};
  for (const End& end : both(ends)) {
    if (auto found = attribute_if_off(symptom, end, "UCX_TCP_PUT_ENABLE")) return *found;
    if (auto found = attribute(symptom, end, {"UCX_ZCOPY_THRESH"})) return *found;
  }
  return because(
      symptom,
      "no lane can write this memory directly while handling failures. Frames travel as "
      "active messages, so it slows only other programs",
      "UCX_PROTO_INFO=y ucx_perftest -e -t ucp_put_bw ...  # shows the lanes that UCX considered");
}

/// Explains staging between NICs that could reach the device memory.
PathDiagnosis staging_by_choice(const PathDiagnosis& symptom, const PathEnds& ends) {
  for (const End& end : both(ends)) {
    if (auto found = attribute(symptom, end, {"UCX_RNDV_SCHEME", "UCX_TLS"})) return *found;
  }
  return because(symptom, "UCX expects that to be faster, as when the NIC is far from the GPU",
                 "export UCX_RNDV_SCHEME=get_zcopy  # at both ends");
}

PathDiagnosis staging(const protocol::Path& path, const PathEnds& ends) {
  const PathDiagnosis symptom{"staged", "Device memory is staged through the host"};
  if (ends.relay.cuda && !ends.consumer.cuda) {
    if (auto found = attribute(symptom, both(ends).back(), {"UCX_TLS"})) return *found;
    return because(symptom, "the consumer sees no GPU, or its UCX has no CUDA",
                   "headrace run --set output.memory=pinned ...");
  }
  if (path.transport == "rdma" && crosses_efa(ends)) {
    return because(symptom, fmt::format("{}, even with GPUDirect", kEfaCopies),
                   ends.consumer_memory == MemoryKind::device
                       ? "headrace recv --memory pinned ..."
                       : "headrace run --set output.memory=pinned ...");
  }
  if (path.transport == "rdma") {
    const bool at_relay = ends.relay_memory == MemoryKind::device && !ends.relay.gpu_direct;
    const End end = both(ends).at(at_relay || ends.consumer_memory != MemoryKind::device ? 0 : 1);
    if (auto found = attribute_if_off(symptom, end, "UCX_IB_GPU_DIRECT_RDMA")) return *found;
    if (end.capabilities.gpu_direct) return staging_by_choice(symptom, ends);
    return because(symptom, fmt::format("{}'s NIC cannot reach it (no GPUDirect RDMA)", end.name),
                   fmt::format("sudo modprobe nvidia-peermem  # on {}'s machine; or use pinned "
                               "memory, as on an integrated GPU",
                               end.name));
  }
  for (const End& end : both(ends)) {
    if (!devices_of(end.capabilities, "cuda_ipc").empty()) continue;
    if (auto found = attribute(symptom, end, {"UCX_TLS"})) return *found;
  }
  if (!ends.why_unmapped.empty()) {
    return because(symptom, fmt::format("the consumer cannot map the pool ({})", ends.why_unmapped),
                   "headrace run --set output.memory=pinned ...  # or give the consumer a process "
                   "of its own that sees the relay's GPU");
  }
  return because(symptom,
                 fmt::format("the relay has {} memory and the consumer {}",
                             name_of(ends.relay_memory), name_of(ends.consumer_memory)),
                 fmt::format("headrace recv --memory {} ...", name_of(ends.relay_memory)));
}

PathDiagnosis copies_over_rdma(const PathEnds& ends) {
  const PathDiagnosis symptom{"rdma-copies",
                              "Frames cross the RDMA network as messages, which a CPU copies"};
  if (crosses_efa(ends)) {
    return because(symptom, kEfaCopies,
                   "headrace run --set output.require=rdma ...  # the most that EFA can meet");
  }
  for (const End& end : both(ends)) {
    if (is_set_to(end.capabilities, "UCX_RNDV_SCHEME", {"am"}))
      return attribute(symptom, end, {"UCX_RNDV_SCHEME"}).value_or(symptom);
    if (has_transport(end.capabilities, "rc_") || has_transport(end.capabilities, "dc_")) continue;
    if (auto found = attribute(symptom, end, {"UCX_TLS"})) return *found;
    return because(
        symptom, fmt::format("{}'s UCX has no transport that reads or writes remotely", end.name),
        fmt::format("ucx_info -d | grep Transport  # for {}; look for rc or dc", end.name));
  }
  return because(symptom, "UCX expects that to be faster, as it does for small batches",
                 "export UCX_RNDV_SCHEME=get_zcopy  # at both ends; or make the batches larger");
}

/// Counts the ports that could share a transfer. UCX leaves out one that is more than four times
/// slower than the fastest.
std::size_t comparable_ports(const Capabilities& end) {
  // The pipeline file may ask for fewer, with output.devices.
  std::vector<std::string> names = end.devices.empty() ? end.rdma_ports : devices_of(end, "rdma");
  const auto speed_of = [&](const std::string& name) -> std::uint64_t {
    const auto port = std::ranges::find(end.ports, name, &protocol::PortFacts::name);
    return port == end.ports.end() ? 0 : port->mbit_per_s;
  };
  std::uint64_t fastest = 0;
  for (const std::string& name : names) fastest = std::max(fastest, speed_of(name));
  std::erase_if(names, [&](const std::string& name) { return 4 * speed_of(name) < fastest; });
  return names.size();
}

/// Counts the subnets in which both ends have a RoCE port, and at most one for each port.
std::size_t paired_subnets(const PathEnds& ends) {
  std::set<std::string> theirs;
  for (const protocol::PortFacts& port : ends.consumer.ports)
    theirs.insert(port.subnets.begin(), port.subnets.end());
  std::set<std::string> paired;
  for (const protocol::PortFacts& port : ends.relay.ports) {
    const auto shared = std::ranges::find_first_of(port.subnets, theirs);
    if (shared != port.subnets.end()) paired.insert(*shared);
  }
  return paired.size();
}

std::size_t rails_expected(const Capabilities& relay, std::size_t ports) {
  if (relay.rails > 0) return std::min<std::size_t>(ports, relay.rails);
  // A machine with more ports has one for each GPU, and no single stream is meant to use them all.
  constexpr std::size_t kMostPortsForOneStream = 4;
  return ports > kMostPortsForOneStream && relay.devices.empty() ? kRailsByDefault : ports;
}

PathDiagnosis idle_rails(const protocol::Path& path, const PathEnds& ends) {
  const std::size_t ports = std::min(comparable_ports(ends.relay), comparable_ports(ends.consumer));
  const std::size_t wanted = rails_expected(ends.relay, ports);
  if (path.rails.size() >= wanted) return {};
  const PathDiagnosis symptom{"idle-rails",
                              fmt::format("{} of {} rails carry data", path.rails.size(), ports)};
  for (const End& end : both(ends)) {
    if (devices_of(end.capabilities, "rdma").size() < wanted) {
      if (auto found = attribute(symptom, end, {"UCX_NET_DEVICES"})) return *found;
    }
    if (ends.relay.rails > 0) continue;
    if (auto found = attribute(symptom, end, {"UCX_MAX_RNDV_RAILS"})) return *found;
  }
  if (ends.relay.rails == 0 && path.rails.size() >= kRailsByDefault) {
    return because(symptom, "UCX uses two unless told otherwise",
                   fmt::format("headrace run --set output.rails={} ...", ports));
  }
  // This setting does nothing on InfiniBand, and would cut off RDMA on a routed network.
  const bool is_set = std::ranges::all_of(both(ends), [](const End& end) {
    return is_set_to(end.capabilities, "UCX_IB_ROCE_LOCAL_SUBNET", {"y", "yes", "on", "1"});
  });
  if (!is_set && paired_subnets(ends) > path.rails.size()) {
    return because(symptom, "each RoCE rail has a subnet of its own, and UCX does not pair them",
                   "export UCX_IB_ROCE_LOCAL_SUBNET=y  # at both ends");
  }
  return because(symptom, "UCX finds that the other ports cannot reach each other, or are too slow",
                 fmt::format("headrace run --set output.rails={} ...  # if that is expected; or "
                             "compare `headrace doctor` at both ends",
                             path.rails.size()));
}

/// The sender's UCX cannot see that a receiver stages. It describes a read as if the receiver had
/// the sender's kind of memory, and a write into the receiver's host buffer like any other.
bool consumer_stages(const PathEnds& ends) {
  return ends.consumer_memory == MemoryKind::device &&
         (!ends.consumer.gpu_direct || forces_staging(ends.consumer));
}

}  // namespace

void diagnose_path(protocol::Path& path, const PathEnds& ends) {
  if (path.transport == "rdma" && path.movement == Movement::zero_copy && consumer_stages(ends))
    path.movement = Movement::staged;
  const PathDiagnosis hidden{"old-protocols", "UCX's old protocols hide how frames travel"};
  if (auto found = attribute_if_off(hidden, both(ends).front(), "UCX_PROTO_ENABLE")) {
    path.diagnosis = *found;
  } else if (path.movement == Movement::emulated) {
    path.diagnosis = emulation(ends);
  } else if (path.transport == "tcp") {
    path.diagnosis = ends.one_machine ? tcp_within_a_machine(ends) : tcp_between_machines(ends);
  } else if (path.movement == Movement::staged) {
    path.diagnosis = staging(path, ends);
  } else if (path.transport == "rdma" && path.protocol != kOldProtocol) {
    if (path.movement == Movement::copied) {
      path.diagnosis = copies_over_rdma(ends);
    } else if (!ends.one_machine) {
      path.diagnosis = idle_rails(path, ends);
    }
  }
}

}  // namespace headrace
