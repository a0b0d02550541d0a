// What the kernel says of a network interface's driver. None of it needs privileges.
#pragma once

#include <cstdint>
#include <optional>
#include <string>

namespace headrace {

struct NicFacts {
  /// What the driver declares that it can do with XDP.
  struct XdpFeatures {
    /// It runs XDP programs itself, before the kernel has spent any work on a packet.
    bool native = false;
    bool zero_copy = false;
    /// The buffers that one frame may have in zero-copy mode.
    std::uint32_t zero_copy_buffers = 1;
  };

  explicit NicFacts(const std::string& interface);

  std::string driver;
  /// Its receive queues.
  std::uint32_t queues = 1;
  /// Whether it takes the outer VLAN tag out of a frame, so that an XDP program cannot see it.
  bool strips_vlan = false;
  /// Linux before 6.3 does not say.
  std::optional<XdpFeatures> xdp;
};

/// An interface's totals of the packets that it lost, of any traffic.
struct InterfaceDrops {
  static InterfaceDrops of(const std::string& interface);

  /// The NIC had no buffer for these.
  std::uint64_t missed = 0;
  /// These were damaged or too long.
  std::uint64_t errors = 0;
  /// The driver or the kernel discarded these, which may have been unwanted.
  std::uint64_t dropped = 0;
};

}  // namespace headrace
