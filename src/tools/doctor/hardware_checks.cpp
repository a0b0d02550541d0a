#include <fmt/ranges.h>
#include <sys/resource.h>
#include <sys/socket.h>

#include <algorithm>

#include "core/names.hpp"
#include "core/units.hpp"
#include "headrace/error.hpp"
#include "machine/network.hpp"
#include "machine/pci.hpp"
#include "machine/topology.hpp"
#include "source/udp/udp_socket.hpp"
#include "tools/doctor/findings.hpp"
#include "transport/ucx/capabilities.hpp"
#include "transport/ucx/environment.hpp"

namespace headrace::doctor {
namespace {

Finding gpu_and_driver(const Machine& machine) {
  if (const auto& gpu = machine.gpu) {
    return {"gpu", Level::ok,
            fmt::format("cuda:{} is {}, {}, with a driver for CUDA {}.{}; `auto` memory is {}",
                        gpu->index, gpu->name, gpu->integrated ? "integrated" : "discrete",
                        gpu->driver_version / 1000, gpu->driver_version % 1000 / 10,
                        name_of(gpu::best_memory(gpu)))};
  }
  std::error_code ignored;
  const bool needed = machine.wanted == MemoryKind::device || machine.wanted == MemoryKind::pinned;
  if (!needed && !std::filesystem::exists("/dev/nvidiactl", ignored)) {
    return {"gpu", Level::ok, "There is no GPU, so the CPU does the work"};
  }
  return {"gpu", needed ? Level::error : Level::warning, machine.why_no_gpu, "nvidia-smi"};
}

Finding gpu_direct(const Gpu& gpu, const std::vector<RdmaPort>& active, bool ucx_agrees) {
  if (gpu.integrated)
    return {"gpudirect", Level::ok,
            "An integrated GPU needs no GPUDirect: NICs write pinned memory, which it reads"};
  std::error_code ignored;
  const bool peermem = std::filesystem::exists("/sys/module/nvidia_peermem", ignored);
  const std::string facts =
      fmt::format("The driver {} dma-buf, and nvidia-peermem is {}loaded",
                  gpu::exports_dma_buf() ? "offers" : "lacks", peermem ? "" : "not ");
  if (active.empty()) return {"gpudirect", Level::ok, facts + "; no RDMA port needs either"};
  if (std::ranges::all_of(active, is_efa, &RdmaPort::name))
    return {"gpudirect", Level::ok, facts + "; neither keeps frames off the host over EFA"};
  if (ucx_agrees)
    return {"gpudirect", Level::ok,
            facts +
                ". A NIC takes device memory; `headrace doctor ADDRESS` shows whether frames go "
                "that way"};
  return {"gpudirect", Level::warning,
          facts + ". No NIC takes device memory, so RDMA stages it through the host",
          "sudo modprobe nvidia-peermem"};
}

Finding rdma_port(const RdmaPort& port) {
  constexpr unsigned kMtuForFullPackets = 4200;  // RoCE's 4,096 bytes, and its headers.
  if (!port.active) {
    return {"rdma-port", Level::warning, port.name + " is down",
            port.interface.empty()
                ? "rdma link show  # check the cable and the subnet manager"
                : fmt::format("sudo ip link set {} up  # and check the cable", port.interface)};
  }
  if (!port.ethernet) {
    return {"rdma-port", Level::ok,
            fmt::format("{} is active, {}, {}", port.name, is_efa(port.name) ? "EFA" : "InfiniBand",
                        port.rate)};
  }
  if (port.gids.empty()) {
    return {"rdma-port", Level::warning,
            port.name + " has no routable RoCEv2 GID, since its interface has no address",
            fmt::format("read -rp 'address/prefix: ' a && sudo ip address add \"$a\" dev {}",
                        port.interface)};
  }
  const unsigned mtu = mtu_of(port.interface);
  const std::string facts = fmt::format("{} is active on {}, {}, MTU {}, RoCEv2 GIDs {}", port.name,
                                        port.interface, port.rate, mtu, fmt::join(port.gids, " "));
  if (mtu >= kMtuForFullPackets) return {"rdma-port", Level::ok, facts};
  return {"rdma-port", Level::warning, facts + "; that MTU keeps RoCE's packets small",
          fmt::format("sudo ip link set {} mtu 9000  # at both ends and on the switch",
                      port.interface)};
}

Finding efa(const protocol::Capabilities& ucx) {
  if (!std::ranges::any_of(devices_of(ucx, "rdma"), is_efa))
    return {"efa", Level::ok, "UCX uses no EFA here, so frames do not travel by it"};
  return {"efa", Level::ok,
          "Over EFA, frames travel as messages that the receiver's CPU copies, unless UCX prefers "
          "TCP. They are "
          "never zero-copy, and device memory is staged. EFA cannot wake a thread, so each end "
          "looks for "
          "messages every 50 µs while it has a connection"};
}

/// Nothing on this machine shows what the switches expect, so this only states what UCX sends.
Finding traffic_class(const Machine& machine, const RdmaPort& port) {
  constexpr std::string_view kLabel = "Global tclass=";
  const std::string own =
      first_line(fmt::format("/sys/class/infiniband/{}/tc/{}/traffic_class", port.device,
                             port.name.substr(port.name.rfind(':') + 1)));
  std::string value = own.starts_with(kLabel) ? own.substr(kLabel.size()) : "106";
  const auto variable =
      machine.ucx ? find_variable(machine.ucx->variables, {"UCX_IB_TRAFFIC_CLASS"}) : std::nullopt;
  if (variable && lower_case(variable->value) != "auto") value = variable->value;
  return {
      "roce-class", Level::ok,
      fmt::format("UCX marks the packets of {} with traffic class {} (DSCP {}). If the switches "
                  "are lossless for another, set UCX_IB_TRAFFIC_CLASS at both ends",
                  port.name, value, std::strtoul(value.c_str(), nullptr, 10) / 4)};
}

Finding locked_memory(bool has_rdma) {
  rlimit limit{};
  getrlimit(RLIMIT_MEMLOCK, &limit);
  if (limit.rlim_cur == RLIM_INFINITY)
    return {"locked-memory", Level::ok, "Locked memory is unlimited"};
  const std::string facts = "Locked memory is limited to " + format_size(limit.rlim_cur);
  if (!has_rdma) return {"locked-memory", Level::ok, facts + ", which matters only to RDMA"};
  return {"locked-memory", Level::warning, facts + ", and RDMA locks the whole pool",
          "sudo prlimit --pid $$ --memlock=unlimited  # or docker run --ulimit memlock=-1"};
}

Finding neighbours(const Machine& machine) try {
  const Topology topology;
  const std::string usable = "This process may use cores " + format_cores(allowed_cores());
  if (!machine.gpu) return {"topology", Level::ok, usable};
  const std::vector<Cores> by_distance = topology.around(machine.gpu->bus_address);
  if (by_distance.empty())
    return {"topology", Level::ok,
            usable +
                "; the GPU's position in the PCIe topology is hidden, as in some virtual machines"};
  const std::vector<std::string> nics = topology.nics_nearest(machine.gpu->bus_address);
  const std::string cores = format_cores(by_distance.front());
  const std::string facts =
      fmt::format("{}. The GPU is near cores {}{}{}", usable, cores,
                  nics.empty() ? "" : ", and nearest to ", fmt::join(nics, ", "));
  if (!common(by_distance.front(), allowed_cores()).empty()) return {"topology", Level::ok, facts};
  return {"topology", Level::warning, facts, fmt::format("taskset -cp {} $$", cores)};
} catch (const Error& error) {
  return {"topology", Level::warning, error.what(), "lstopo"};
}

}  // namespace

void check_bar1(const Machine& machine, const char* id, std::string_view what, std::uint64_t bytes,
                Findings& findings) {
  if (!machine.gpu || machine.gpu->integrated) return;
  const std::uint64_t bar = largest_bar("/sys/bus/pci/devices/" + machine.gpu->bus_address);
  if (bar == 0) return;
  const std::string facts = "The GPU's BAR1 has " + format_size(bar);
  if (!machine.ucx || !machine.ucx->gpu_direct) {
    findings.push_back({id, Level::ok, facts + ", which matters only to GPUDirect RDMA"});
  } else if (bytes < bar) {
    findings.push_back(
        {id, Level::ok, fmt::format("{}, enough for {} of {}", facts, what, format_size(bytes))});
  } else {
    findings.push_back(
        {id, Level::warning,
         fmt::format("{}, too little for a NIC to reach {} of {}", facts, what, format_size(bytes)),
         fmt::format("headrace run --set output.pool={} ...  # or output.memory=pinned, or enlarge "
                     "BAR1 in the firmware",
                     bar / 2)});
  }
}

void check_socket_buffer(std::size_t wanted, Findings& findings) {
  const std::size_t granted = request_receive_buffer(make_udp_socket(AF_INET), wanted);
  if (granted >= wanted) {
    findings.push_back(
        {"socket-buffer", Level::ok, "A socket can have a buffer of " + format_size(wanted)});
  } else {
    findings.push_back({"socket-buffer", Level::warning,
                        fmt::format("A socket gets a buffer of {}, not {}, so bursts may be lost",
                                    format_size(granted), format_size(wanted)),
                        fmt::format("sudo sysctl -w net.core.rmem_max={}", wanted)});
  }
}

void check_hardware(const Machine& machine, Findings& findings) {
  const std::vector<RdmaPort> ports = rdma_ports();
  std::vector<RdmaPort> active = ports;
  std::erase_if(active, [](const RdmaPort& port) { return !port.active; });
  findings.push_back(gpu_and_driver(machine));
  if (machine.gpu)
    findings.push_back(gpu_direct(*machine.gpu, active, machine.ucx && machine.ucx->gpu_direct));
  check_bar1(machine, "bar1", "the default pool", 2 * kGiB, findings);
  for (const RdmaPort& port : ports) findings.push_back(rdma_port(port));
  for (const RdmaPort& port : active) {
    if (!port.gids.empty()) findings.push_back(traffic_class(machine, port));
  }
  if (machine.ucx && std::ranges::any_of(active, is_efa, &RdmaPort::name))
    findings.push_back(efa(*machine.ucx));
  if (ports.empty())
    findings.push_back({"rdma-port", Level::ok,
                        "There is no RDMA device, so other machines are reached over TCP"});
  findings.push_back(locked_memory(!active.empty()));
  findings.push_back(neighbours(machine));
}

}  // namespace headrace::doctor
