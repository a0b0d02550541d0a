#pragma once

#include <cstdint>
#include <string>

#include "source/packet/packet_selector.hpp"

namespace headrace {

struct XdpOptions {
  enum class Mode : std::uint8_t { automatic, zero_copy, copy };

  std::string interface;
  PacketFilter filter;
  /// Each reads the receive queue of its number.
  std::uint32_t threads = 1;
  bool promiscuous = true;
  Mode mode = Mode::automatic;
};

}  // namespace headrace
