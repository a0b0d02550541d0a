// Packets of one frame mostly come in order and evenly spaced. As a train they cost the one
// assembler and the GPU's list no more than a single packet does.
#pragma once

#include <span>
#include <vector>

#include "layout/layout.hpp"

namespace headrace {

/// Makes `next` a part of the train, if it follows on in the frame and in memory.
bool try_coalesce(Fragment& coalesced, const Fragment& next);

/// Extends trains without parsing, in layouts where position is a sum of fields: a header whose
/// fields have all gone on by the same steps as the last one's needs no more looking at.
class Coalescer {
 public:
  explicit Coalescer(const Layout& layout);

  /// The train ends with the first two `datagrams`. Returns how many more it has taken.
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
  std::vector<Watched> watched_;  // Empty where it cannot work.
};

}  // namespace headrace
