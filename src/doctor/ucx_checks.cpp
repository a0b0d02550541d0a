#include <fmt/ranges.h>

#include <algorithm>
#include <array>

#include "core/names.hpp"
#include "doctor/findings.hpp"
#include "headrace/error.hpp"
#include "transport/traits.hpp"

namespace headrace::doctor {
namespace {

constexpr const char* kInstallUcx =
    "micromamba install -c conda-forge 'ucx>=1.21'  # and build against it";

std::string unset(const std::string& variable) {
  return "unset " + variable.substr(0, variable.find('='));
}

Finding version(const protocol::Traits& ucx) {
  const std::string name = "UCX " + ucx.ucx_version;
  if (is_at_least(ucx, 21)) return {"ucx-version", Level::ok, name};
  return {
      "ucx-version", Level::warning,
      name + (is_at_least(ucx, 18) ? " cannot read device memory in place"
                                   : " copies over TCP even within one machine, and has no IPv6"),
      kInstallUcx};
}

Finding cuda(const Machine& machine, const protocol::Traits& ucx) {
  if (ucx.cuda) return {"ucx-cuda", Level::ok, "UCX can move device memory"};
  const bool needed = machine.wanted == MemoryKind::device;
  if (!machine.gpu && !needed)
    return {"ucx-cuda", Level::ok, "UCX has no CUDA support loaded, and no GPU needs it"};
  const Level level = needed ? Level::error : Level::warning;
  const std::string symptom = "UCX cannot move device memory: ";
  if (const std::string variable = variable_of(ucx, {"UCX_TLS", "UCX_MODULES"});
      !variable.empty()) {
    return {"ucx-cuda", level, symptom + variable + " leaves out CUDA", unset(variable)};
  }
  if (!machine.gpu)
    return {"ucx-cuda", level, symptom + "its CUDA module needs a working driver", "nvidia-smi"};
  return {"ucx-cuda", level,
          symptom + "it was built without CUDA, or for another major version of it", kInstallUcx};
}

Finding verbs(const protocol::Traits& ucx) {
  const std::vector<std::string> used = devices_of(ucx, "rdma");
  if (ucx.rdma_ports.empty()) return {"ucx-verbs", Level::ok, "UCX has no RDMA port to use"};
  if (used.size() >= ucx.rdma_ports.size()) {
    return {"ucx-verbs", Level::ok, fmt::format("UCX uses verbs on {}", fmt::join(used, ", "))};
  }
  const std::string symptom = fmt::format("UCX uses {} of the active RDMA ports {}: ", used.size(),
                                          fmt::join(ucx.rdma_ports, ", "));
  if (const std::string variable = variable_of(ucx, {"UCX_NET_DEVICES", "UCX_TLS", "UCX_MODULES"});
      !variable.empty()) {
    return {"ucx-verbs", Level::warning, symptom + variable + " is set", unset(variable)};
  }
  return {"ucx-verbs", Level::warning,
          symptom + "it was built without verbs, as wheels are, or cannot open /dev/infiniband",
          "ls -l /dev/infiniband && ibv_devinfo && ucx_info -v  # look for --with-verbs"};
}

/// What a variable costs, if anything.
std::string harm_of(const std::string& variable, const Machine& machine) {
  const std::size_t equals = variable.find('=');
  const std::string name = variable.substr(4, equals - 4);
  const std::string value = lower_case(variable.substr(equals + 1));
  const bool off = value == "n" || value == "no" || value == "off" || value == "0";
  if (name == "TLS" && machine.ucx) {
    std::vector<std::string> lost;
    const auto lacks = [&](const char* family) { return devices_of(*machine.ucx, family).empty(); };
    if (lacks("shm")) lost.emplace_back("shared memory");
    if (lacks("rdma") && !machine.ucx->rdma_ports.empty()) lost.emplace_back("RDMA");
    if (lacks("cuda_ipc") && machine.gpu) lost.emplace_back("CUDA IPC");
    return lost.empty() ? "" : fmt::format("rules out {}", fmt::join(lost, " and "));
  }
  struct Rule {
    const char* name;
    bool holds;
    const char* harm;
  };
  const std::array rules{
      Rule{"MM_ERROR_HANDLING", off, "turns shared memory into TCP"},
      Rule{"RNDV_PIPELINE_ERROR_HANDLING", off, "rules out fast staging of device memory"},
      Rule{"TCP_PUT_ENABLE", off, "makes UCX emulate put over TCP"},
      Rule{"PROTO_ENABLE", off, "chooses UCX's old protocols, which cannot be probed"},
      Rule{"MAX_RNDV_RAILS", value == "1", "keeps frames to one rail"},
      Rule{"ZCOPY_THRESH", value == "inf", "rules out zero-copy"},
      Rule{"RNDV_SCHEME", value == "am", "copies every frame through UCX's own buffers"},
      Rule{"IB_GPU_DIRECT_RDMA", off, "stages device memory through the host"},
      Rule{"MEM_EVENTS", off && machine.ucx && !machine.ucx->rdma_ports.empty(),
           "turns off UCX's cache of registrations"},
      Rule{"CUDA_IPC_CACHE", off, "maps device memory anew for each transfer"}};
  const auto rule =
      std::ranges::find_if(rules, [&](const Rule& one) { return name == one.name && one.holds; });
  return rule == rules.end() ? "" : rule->harm;
}

void check_variables(const Machine& machine, const protocol::Traits& ucx, Findings& findings) {
  const std::size_t before = findings.size();
  for (const std::string& variable : ucx.variables) {
    if (const std::string harm = harm_of(variable, machine); !harm.empty()) {
      findings.push_back(
          {"ucx-variables", Level::warning, fmt::format("{} {}", variable, harm), unset(variable)});
    }
  }
  if (findings.size() > before) return;
  findings.push_back({"ucx-variables", Level::ok,
                      ucx.variables.empty()
                          ? "No UCX_ variable is set"
                          : fmt::format("None of these is known to force a slow path: {}",
                                        fmt::join(ucx.variables, " "))});
}

}  // namespace

Machine::Machine(MemoryKind memory, int gpu_index) : wanted(memory) {
  try {
    gpu = gpu::open(gpu_index);
  } catch (const Error& error) {
    why_no_gpu = error.what();
  }
  try {
    ucx = own_traits();
  } catch (const Error& error) {
    why_no_ucx = error.what();
  }
}

void check_ucx(const Machine& machine, Findings& findings) {
  if (!machine.ucx) {
    findings.push_back(
        {"ucx-version", Level::error, machine.why_no_ucx, "unset UCX_TLS UCX_NET_DEVICES"});
    return;
  }
  findings.push_back(version(*machine.ucx));
  findings.push_back(cuda(machine, *machine.ucx));
  findings.push_back(verbs(*machine.ucx));
  check_variables(machine, *machine.ucx, findings);
}

}  // namespace headrace::doctor
