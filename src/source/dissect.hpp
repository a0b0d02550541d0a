#pragma once

#include <cstdint>

#include "core/bytes.hpp"

namespace headrace {

/// The UDP datagram inside a link-layer frame, if there is one. Checksums are ignored, since
/// captures are mostly taken before the NIC fills them in.
struct Dissected {
  enum class Kind : std::uint8_t {
    datagram,
    cut_short,       ///< A datagram whose end is missing.
    first_fragment,  ///< The start of a datagram that IP has split.
    other,
    unknown_link,
  };

  Kind kind = Kind::other;
  Bytes source;  ///< 4 or 16 bytes.
  std::uint16_t port = 0;
  Bytes payload;
};

Dissected dissect(std::uint16_t link_type, Bytes frame);

}  // namespace headrace
