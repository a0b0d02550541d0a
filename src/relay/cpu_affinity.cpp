#include "relay/cpu_affinity.hpp"

#include <fmt/ranges.h>

#include <algorithm>

#include "core/fail.hpp"
#include "machine/network.hpp"
#include "machine/topology.hpp"

namespace headrace {
namespace {

/// The most important device comes first. That is the source's, since only packets are lost when a
/// thread is late.
std::vector<NearDevice> devices_of(const Config& config, const std::optional<Gpu>& gpu) {
  std::vector<NearDevice> devices;
  const auto add = [&](const NearDevice& device) {
    if (!device.name.empty() && std::ranges::count(devices, device.name, &NearDevice::name) == 0)
      devices.push_back(device);
  };
  if (config.source) std::ranges::for_each(config.source->devices(), add);
  if (gpu) add({fmt::format("cuda:{}", gpu->index), gpu->bus_address});
  for (const std::string& device : config.devices) add(NearDevice::nic(device));
  if (config.listen && config.devices.empty()) add(NearDevice::nic(interface_with(*config.listen)));
  return devices;
}

}  // namespace

CpuAffinity::CpuAffinity(const Config& config, const std::optional<Gpu>& gpu, std::size_t threads)
    : cores(allowed_cores()), reason("all that it may use") {
  const Cores busy = config.source ? common(config.source->busy_cores(), cores) : Cores();
  if (config.cores) {
    const auto& [wanted, location] = *config.cores;
    if (common(wanted, cores) != wanted && !wanted.empty()) {
      reject("{}: this process may use only cores {}; choose among them", location,
             format_cores(cores));
    }
    if (!wanted.empty()) cores = wanted;
    reason = "from placement.cores";
    if (const Cores shared = common(busy, cores); !shared.empty()) {
      warning = fmt::format(
          "the source polls on cores {} without pause; leave them out of placement.cores",
          format_cores(shared));
    }
    return;
  }
  if (!busy.empty() && busy != cores) {
    std::erase_if(cores, [&](unsigned core) { return busy.contains(core); });
    reason += ", less those on which the source polls";
  }

  const std::vector<NearDevice> devices = devices_of(config, gpu);
  if (devices.empty()) return;
  const Topology topology;
  const Cores allowed = cores;
  // A device is ignored if too few cores are near it, since sharing a core costs more than remote
  // memory does.
  const std::size_t enough = std::clamp<std::size_t>(allowed.size() / 2, 1, threads);
  std::vector<std::string> near;
  for (const NearDevice& device : devices) {
    for (const Cores& nearby : topology.around(device.id)) {
      if (common(nearby, allowed).size() < enough) continue;
      if (Cores both = common(nearby, cores); both.size() >= enough) {
        cores = std::move(both);
        near.push_back(device.name);
      } else {
        warning = fmt::format(
            "{} is near cores {}, and {} near {}, so data crosses between them; use devices on "
            "one socket (see `headrace doctor`)",
            device.name, format_cores(nearby), fmt::join(near, ", "), format_cores(cores));
      }
      break;
    }
  }
  if (!near.empty()) reason = fmt::format("near {}", fmt::join(near, ", "));
}

}  // namespace headrace
