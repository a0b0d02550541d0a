#pragma once

#include <span>

#include "stages/rearrange/strips.hpp"
#include "stages/rearrange/tiles.hpp"

namespace headrace {

/// Divides a map into Tiles, and owns their lists in the processor's memory.
class TileTables {
 public:
  TileTables(const ElementMap& map, std::span<const Strip> strips, const FrameType& input,
             const InvalidBytes& invalid, Processor& processor);

  [[nodiscard]] const Tiles& view() const { return view_; }

 private:
  Buffer sources_;
  Buffer targets_;
  Buffer phases_;
  Buffer offsets_;
  Tiles view_{};
};

}  // namespace headrace
