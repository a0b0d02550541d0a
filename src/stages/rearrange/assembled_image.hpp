#pragma once

#include <array>
#include <string>
#include <vector>

#include "stages/rearrange/crystfel.hpp"
#include "stages/rearrange/rearrangement.hpp"

namespace headrace {

/// The smallest image that holds all panels. Its rows rise with y, and its columns with x.
struct AssembledImage {
  ElementMap map;
  /// The row and the column at whose corner the beam passes.
  std::array<std::int64_t, 2> centre{};
  /// Says where the image is not as the geometry describes it.
  std::vector<std::string> warnings;
};

/// Moves each panel to the nearest whole pixel and turns it to the nearest right angle, so that no
/// value is interpolated. Throws InputError if the panels do not fit the frames.
AssembledImage assemble_panels(const CrystfelGeometry& geometry, const FrameType& input);

}  // namespace headrace
