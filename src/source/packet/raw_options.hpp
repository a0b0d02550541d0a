#pragma once

#include <cstdint>
#include <string>

#include "source/packet/packet_selector.hpp"

namespace headrace {

/// The settings of any source that reads raw Ethernet from one of the kernel's interfaces.
struct RawOptions {
  std::string interface;
  PacketFilter filter;
  std::uint32_t threads = 1;
  bool promiscuous = true;
};

}  // namespace headrace
