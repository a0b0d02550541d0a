#include "machine/topology.hpp"

#include <hwloc.h>

#include "core/fail.hpp"

namespace headrace {
namespace {

std::vector<hwloc_obj_t> nics_of(hwloc_topology_t topology) {
  std::vector<hwloc_obj_t> nics;
  for (hwloc_obj_t device = hwloc_get_next_osdev(topology, nullptr); device != nullptr;
       device = hwloc_get_next_osdev(topology, device)) {
    const auto type = device->attr->osdev.type;
    if (device->name != nullptr &&
        (type == HWLOC_OBJ_OSDEV_NETWORK || type == HWLOC_OBJ_OSDEV_OPENFABRICS)) {
      nics.push_back(device);
    }
  }
  return nics;
}

hwloc_obj_t find(hwloc_topology_t topology, const std::string& device) {
  for (hwloc_obj_t nic : nics_of(topology)) {
    if (device == nic->name) return nic;
  }
  return hwloc_get_pcidev_by_busidstring(topology, device.c_str());
}

bool is_under(hwloc_obj_t object, hwloc_obj_t part) {
  while (object != nullptr && object != part) object = object->parent;
  return object != nullptr;
}

}  // namespace

Topology::Topology() {
  hwloc_topology_t topology = nullptr;
  if (hwloc_topology_init(&topology) != 0) fail("hwloc cannot start: {}", errno_text());
  topology_.reset(topology, hwloc_topology_destroy);
  hwloc_topology_set_io_types_filter(topology, HWLOC_TYPE_FILTER_KEEP_IMPORTANT);
  // These would start GPU runtimes, look for displays, or move this thread from core to core.
  for (const char* component : {"cuda", "nvml", "opencl", "gl", "levelzero", "rsmi", "x86"}) {
    hwloc_topology_set_components(topology, HWLOC_TOPOLOGY_COMPONENTS_FLAG_BLACKLIST, component);
  }
  if (hwloc_topology_load(topology) != 0) {
    fail("hwloc cannot read this machine ({}); name the cores in placement.cores", errno_text());
  }
}

std::vector<Cores> Topology::around(const std::string& device) const {
  std::vector<Cores> levels;
  for (hwloc_obj_t part = find(topology_.get(), device); part != nullptr; part = part->parent) {
    if (part->cpuset == nullptr) continue;
    Cores& cores = levels.emplace_back();
    for (int core = hwloc_bitmap_first(part->cpuset); core >= 0;
         core = hwloc_bitmap_next(part->cpuset, core)) {
      cores.insert(static_cast<unsigned>(core));
    }
  }
  return levels;
}

std::vector<std::string> Topology::nics_nearest(const std::string& device) const {
  std::vector<std::string> names;
  for (hwloc_obj_t part = find(topology_.get(), device); part != nullptr && names.empty();
       part = part->parent) {
    for (hwloc_obj_t nic : nics_of(topology_.get())) {
      if (is_under(nic, part)) names.emplace_back(nic->name);
    }
  }
  return names;
}

}  // namespace headrace
