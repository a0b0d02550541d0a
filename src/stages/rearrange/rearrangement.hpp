// What `remap`, `transpose` and `flip` share: each output element is a copy of one input element.
#pragma once

#include <cstdint>
#include <vector>

#include "stages/stage_type.hpp"

namespace headrace {

/// Says where each element of a frame comes from.
struct ElementMap {
  /// The host needs 12 bytes of tables for each element, and a GPU up to 10.
  static constexpr std::uint32_t kMaxElements = 1U << 27U;
  static constexpr std::uint32_t kGap = ~0U;

  std::vector<std::uint64_t> shape;
  /// For each output element, the index of an input element, or `kGap` for an invalid value.
  std::vector<std::uint32_t> sources;
};

/// Throws InputError if the input has more elements than a map may.
void need_mappable_input(const StageRequest& request);

/// Makes the stage move its input's elements, and their losses, as the map says.
void rearrange(Stage& stage, ElementMap map);

}  // namespace headrace
