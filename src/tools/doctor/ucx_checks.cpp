#include <fmt/ranges.h>

#include <algorithm>

#include "headrace/error.hpp"
#include "machine/network.hpp"
#include "tools/doctor/findings.hpp"
#include "transport/ucx/capabilities.hpp"
#include "transport/ucx/environment.hpp"
#include "transport/ucx/log.hpp"

namespace headrace::doctor {
namespace {

constexpr const char* kInstallUcx =
    "micromamba install -c conda-forge 'ucx>=1.21'  # and build against it";

Finding version(const protocol::Capabilities& ucx) {
  const std::string name = "UCX " + ucx.ucx_version;
  if (is_at_least(ucx, 21)) return {"ucx-version", Level::ok, name};
  return {
      "ucx-version", Level::warning,
      name + (is_at_least(ucx, 18) ? " cannot read device memory in place"
                                   : " copies over TCP even within one machine, and has no IPv6"),
      kInstallUcx};
}

Finding cuda(const Machine& machine, const protocol::Capabilities& ucx) {
  if (ucx.cuda) return {"ucx-cuda", Level::ok, "UCX can move device memory"};
  const bool needed = machine.wanted == MemoryKind::device;
  if (!machine.gpu && !needed)
    return {"ucx-cuda", Level::ok, "UCX has no CUDA support loaded, and no GPU needs it"};
  const Level level = needed ? Level::error : Level::warning;
  const std::string symptom = "UCX cannot move device memory: ";
  if (const auto variable = find_variable(ucx.variables, {"UCX_TLS", "UCX_MODULES"})) {
    return {"ucx-cuda", level, symptom + describe(*variable) + " leaves out CUDA",
            removal_of({*variable})};
  }
  if (!machine.gpu)
    return {"ucx-cuda", level, symptom + "its CUDA module needs a working driver", "nvidia-smi"};
  return {"ucx-cuda", level,
          symptom + "it was built without CUDA, or for another major version of it", kInstallUcx};
}

Finding verbs(const protocol::Capabilities& ucx) {
  const std::vector<std::string> used = devices_of(ucx, "rdma");
  if (ucx.rdma_ports.empty()) return {"ucx-verbs", Level::ok, "UCX has no RDMA port to use"};
  if (used.size() >= ucx.rdma_ports.size()) {
    return {"ucx-verbs", Level::ok, fmt::format("UCX uses verbs on {}", fmt::join(used, ", "))};
  }
  const std::string symptom = fmt::format("UCX uses {} of the active RDMA ports {}: ", used.size(),
                                          fmt::join(ucx.rdma_ports, ", "));
  if (const auto variable =
          find_variable(ucx.variables, {"UCX_NET_DEVICES", "UCX_TLS", "UCX_MODULES"})) {
    return {"ucx-verbs", Level::warning, symptom + "it has " + describe(*variable),
            removal_of({*variable})};
  }
  if (std::ranges::any_of(ucx.rdma_ports, is_efa)) {
    return {
        "ucx-verbs", Level::warning,
        symptom +
            "EFA needs UCX 1.19 or later, built with its EFA module, and access to /dev/infiniband",
        "ls -l /dev/infiniband && ucx_info -v && ucx_info -d | grep 'Transport: srd'"};
  }
  return {"ucx-verbs", Level::warning,
          symptom + "it was built without verbs, as wheels are, or cannot open /dev/infiniband",
          "ls -l /dev/infiniband && ibv_devinfo && ucx_info -v  # look for --with-verbs"};
}

}  // namespace

Machine::Machine(MemoryKind memory, int gpu_index) : wanted(memory) {
  try {
    gpu = gpu::open(gpu_index);
  } catch (const Error& error) {
    why_no_gpu = error.what();
  }
  try {
    ucx = own_capabilities();
    unused_variables = ucx::unused_variables();
  } catch (const Error& error) {
    why_no_ucx = error.what();
  }
}

void check_ucx(const Machine& machine, Findings& findings) {
  if (!machine.ucx) {
    const std::vector<protocol::Variable> variables = own_variables();
    findings.push_back({"ucx-version", Level::error,
                        fmt::format("{}. It has {}", machine.why_no_ucx, describe(variables)),
                        variables.empty() ? "ucx_info -d" : removal_of(variables)});
    return;
  }
  findings.push_back(version(*machine.ucx));
  findings.push_back(cuda(machine, *machine.ucx));
  findings.push_back(verbs(*machine.ucx));
  check_variables(machine, *machine.ucx, findings);
}

}  // namespace headrace::doctor
