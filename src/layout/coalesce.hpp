// The packets of a frame mostly arrive in order and lie evenly spaced in memory. Coalesced into one
// fragment, they cost the assembler and the GPU's list of copies no more than a single packet does.
#pragma once

#include <span>
#include <vector>

#include "layout/layout.hpp"

namespace headrace {

/// Extends `coalesced` by `next`, if `next` follows it both in the frame and in memory.
bool try_coalesce(Fragment& coalesced, const Fragment& next);

/// Extends a coalesced fragment without parsing, in layouts whose position is a sum of fields. If
/// each field has changed by the same step as in the packet before, so has the position.
class Coalescer {
 public:
  explicit Coalescer(const Layout& layout);

  /// The first two `datagrams` must be the last two packets of `coalesced`. Returns how many of the
  /// following ones were added to it.
  std::size_t follow(std::span<const Datagram> datagrams, Fragment& coalesced);

 private:
  struct Watched {
    const Field* field;
    bool may_step;
    std::uint64_t value = 0;
    std::uint64_t step = 0;
  };

  std::uint32_t frame_bytes_;
  std::uint32_t header_bytes_;
  std::vector<Watched> watched_;  // This is empty for a layout that needs full parsing.
};

}  // namespace headrace
