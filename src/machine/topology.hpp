#pragma once

#include <memory>
#include <string>
#include <vector>

#include "machine/cores.hpp"

struct hwloc_topology;

namespace headrace {

/// Which cores and devices are near one another, from hwloc.
class Topology {
 public:
  Topology();

  /// The cores of ever larger parts of the machine around a device, which is an interface, an RDMA
  /// device or a PCI address. Empty for one that is not on a bus, such as loopback.
  [[nodiscard]] std::vector<Cores> around(const std::string& device) const;
  /// The network interfaces and RDMA devices that have the fewest bridges and sockets between them
  /// and this one.
  [[nodiscard]] std::vector<std::string> nics_nearest(const std::string& device) const;

 private:
  std::shared_ptr<hwloc_topology> topology_;
};

}  // namespace headrace
