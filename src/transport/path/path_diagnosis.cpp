#include "transport/path/path_diagnosis.hpp"

#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <optional>

#include "transport/path/path.hpp"
#include "transport/ucx/capabilities.hpp"
#include "transport/ucx/environment.hpp"

namespace headrace {
namespace {

using protocol::Capabilities;
using protocol::PathDiagnosis;

struct End {
  const char* name;
  const Capabilities& capabilities;
};

std::array<End, 2> both(const PathEnds& ends) {
  return {{{"the relay", ends.relay}, {"the consumer", ends.consumer}}};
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
  return because(
      symptom, "both ends have RDMA, but UCX finds no route between their ports",
      "rdma link show && ip -brief address  # set output.listen to an RDMA interface's address");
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

PathDiagnosis staging(const protocol::Path& path, const PathEnds& ends) {
  const PathDiagnosis symptom{"staged", "Device memory is staged through the host"};
  if (path.transport == "rdma") {
    const bool at_relay = ends.relay_memory == MemoryKind::device && !ends.relay.gpu_direct;
    const End end = both(ends).at(at_relay || ends.consumer_memory != MemoryKind::device ? 0 : 1);
    if (auto found = attribute_if_off(symptom, end, "UCX_IB_GPU_DIRECT_RDMA")) return *found;
    return because(symptom, fmt::format("{}'s NIC cannot reach it (no GPUDirect RDMA)", end.name),
                   fmt::format("sudo modprobe nvidia-peermem  # on {}'s machine; or use pinned "
                               "memory, as on an integrated GPU",
                               end.name));
  }
  for (const End& end : both(ends)) {
    if (!devices_of(end.capabilities, "cuda_ipc").empty()) continue;
    if (auto found = attribute(symptom, end, {"UCX_TLS"})) return *found;
  }
  return because(symptom,
                 fmt::format("the relay has {} memory and the consumer {}",
                             name_of(ends.relay_memory), name_of(ends.consumer_memory)),
                 fmt::format("headrace recv --memory {} ...", name_of(ends.relay_memory)));
}

PathDiagnosis idle_rails(const protocol::Path& path, const PathEnds& ends) {
  // The pipeline file may ask for fewer rails, with output.devices or output.rails.
  const std::size_t ports =
      std::min(ends.relay.devices.empty() ? ends.relay.rdma_ports.size()
                                          : devices_of(ends.relay, "rdma").size(),
               ends.consumer.rdma_ports.size());
  const std::size_t wanted =
      ends.relay.rails > 0 ? std::min<std::size_t>(ports, ends.relay.rails) : ports;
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
  constexpr std::size_t kRailsByDefault = 2;
  if (ends.relay.rails == 0 && path.rails.size() >= kRailsByDefault) {
    return because(symptom, "UCX uses two unless told otherwise",
                   fmt::format("headrace run --set output.rails={} ...", ports));
  }
  return because(symptom,
                 "UCX pairs no other ports, as when each RoCE rail has a subnet of its own",
                 "export UCX_IB_ROCE_LOCAL_SUBNET=y  # at both ends");
}

}  // namespace

void diagnose_path(protocol::Path& path, const PathEnds& ends) {
  // The receiver chooses how it reads, but the sender's UCX describes the transfer as if the
  // receiver had the sender's kind of memory. Without GPUDirect, the receiver must be staging.
  if (path.transport == "rdma" && path.movement == Movement::zero_copy &&
      ends.consumer_memory == MemoryKind::device && !ends.consumer.gpu_direct &&
      path.protocol.find("read from remote") != std::string::npos) {
    path.movement = Movement::staged;
  }
  const PathDiagnosis hidden{"old-protocols", "UCX's old protocols hide how frames travel"};
  if (auto found = attribute_if_off(hidden, both(ends).front(), "UCX_PROTO_ENABLE")) {
    path.diagnosis = *found;
  } else if (path.movement == Movement::emulated) {
    path.diagnosis = emulation(ends);
  } else if (path.transport == "tcp") {
    path.diagnosis = ends.one_machine ? tcp_within_a_machine(ends) : tcp_between_machines(ends);
  } else if (path.movement == Movement::staged) {
    path.diagnosis = staging(path, ends);
  } else if (path.transport == "rdma" && !ends.one_machine && path.protocol != kOldProtocol) {
    path.diagnosis = idle_rails(path, ends);
  }
}

}  // namespace headrace
