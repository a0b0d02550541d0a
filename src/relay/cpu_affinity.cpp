#include "relay/cpu_affinity.hpp"

#include <fmt/ranges.h>

#include <algorithm>

#include "core/fail.hpp"
#include "machine/network.hpp"
#include "machine/topology.hpp"

namespace headrace {
namespace {

struct Device {
  std::string name;
  std::string id;  // For the topology.
};

/// The one that matters most comes first: only packets are lost when a thread is late.
std::vector<Device> devices_of(const Config& config, const std::optional<Gpu>& gpu) {
  std::vector<Device> devices;
  const auto add = [&](const std::string& name, const std::string& id) {
    if (!name.empty() && std::ranges::count(devices, name, &Device::name) == 0) {
      devices.push_back({name, id});
    }
  };
  const auto add_nic = [&](const std::string& name) { add(name, name.substr(0, name.find(':'))); };
  if (const auto* udp = std::get_if<UdpSource>(&config.source)) {
    add_nic(udp->options.interface);
    for (const Address& address : udp->listen) add_nic(interface_with(address));
  }
  if (const auto* ethernet = std::get_if<EthernetSource>(&config.source))
    add_nic(ethernet->interface);
  if (const auto* daqiri = std::get_if<DaqiriSource>(&config.source);
      daqiri != nullptr && !daqiri->sockets) {
    for (const auto& interface : daqiri->interfaces) add(interface.name, interface.address);
  }
  if (gpu) add(fmt::format("cuda:{}", gpu->index), gpu->bus_address);
  for (const std::string& device : config.devices) add_nic(device);
  if (config.listen && config.devices.empty()) add_nic(interface_with(*config.listen));
  return devices;
}

}  // namespace

CpuAffinity::CpuAffinity(const Config& config, const std::optional<Gpu>& gpu, std::size_t threads)
    : cores(allowed_cores()), reason("all that it may use") {
  if (config.cores) {
    const auto& [wanted, location] = *config.cores;
    if (common(wanted, cores) != wanted && !wanted.empty()) {
      reject("{}: this process may use only cores {}; choose among them", location,
             format_cores(cores));
    }
    if (!wanted.empty()) cores = wanted;
    reason = "from placement.cores";
    return;
  }

  const std::vector<Device> devices = devices_of(config, gpu);
  if (devices.empty()) return;
  const Topology topology;
  const Cores allowed = cores;
  // Sharing a core costs more than a longer way to memory does.
  const std::size_t enough = std::clamp<std::size_t>(allowed.size() / 2, 1, threads);
  std::vector<std::string> near;
  for (const Device& device : devices) {
    for (const Cores& ring : topology.around(device.id)) {
      if (common(ring, allowed).size() < enough) continue;
      if (Cores both = common(ring, cores); both.size() >= enough) {
        cores = std::move(both);
        near.push_back(device.name);
      } else {
        warning = fmt::format(
            "{} is near cores {}, and {} near {}, so data crosses between them; use devices on "
            "one socket (see `headrace doctor`)",
            device.name, format_cores(ring), fmt::join(near, ", "), format_cores(cores));
      }
      break;
    }
  }
  if (!near.empty()) reason = fmt::format("near {}", fmt::join(near, ", "));
}

}  // namespace headrace
