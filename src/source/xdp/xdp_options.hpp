#pragma once

#include <cstdint>

#include "source/packet/raw_options.hpp"

namespace headrace {

/// Each thread reads the receive queue of its number.
struct XdpOptions : RawOptions {
  enum class Mode : std::uint8_t { automatic, zero_copy, copy };

  Mode mode = Mode::automatic;
};

}  // namespace headrace
