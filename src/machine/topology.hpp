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

  /// The cores of each part of the machine that contains a device, from the smallest part to the
  /// whole. The device is an interface, an RDMA device or a PCI address. The result is empty for a
  /// device that is on no bus, such as loopback.
  [[nodiscard]] std::vector<Cores> around(const std::string& device) const;
  /// The network interfaces and RDMA devices that have the fewest bridges and sockets between them
  /// and this one.
  [[nodiscard]] std::vector<std::string> nics_nearest(const std::string& device) const;

 private:
  std::shared_ptr<hwloc_topology> topology_;
};

}  // namespace headrace
