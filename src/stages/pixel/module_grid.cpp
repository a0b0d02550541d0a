#include "stages/pixel/module_grid.hpp"

#include <algorithm>

namespace headrace {

std::optional<ModuleGrid> ModuleGrid::of(const FrameType& frame, PartGrid parts,
                                         std::size_t modules) {
  const std::size_t across = parts.columns / parts.parts_across;
  if (modules % across != 0 || parts.rows % (modules / across) != 0) return std::nullopt;
  ModuleGrid grid;
  grid.parts_ = parts;
  grid.modules_down_ = modules / across;
  grid.width_ = frame.shape.back() / (parts.tiled ? across : 1);
  if (frame.elements() % (grid.width_ * across * parts.rows) != 0) return std::nullopt;
  grid.part_lines_ = frame.elements() / (grid.width_ * across * parts.rows);
  grid.lines_ = grid.part_lines_ * parts.rows / grid.modules_down_;
  return grid;
}

FrameType ModuleGrid::module_type() const { return {DType::uint8, {lines_, width_}}; }

bool ModuleGrid::is_in_order() const {
  return parts_.columns == parts_.parts_across || (!parts_.tiled && parts_.rows == 1);
}

void ModuleGrid::place(std::size_t module, std::span<const double> values,
                       std::span<double> plane) const {
  const std::size_t across = parts_.columns / parts_.parts_across;
  const std::size_t column = module / modules_down_;
  for (std::size_t i = 0; i < lines_; ++i) {
    const std::size_t line = module % modules_down_ * lines_ + i;  // It counts down the detector.
    const std::size_t part = line / part_lines_ * across + column;
    const std::size_t target =
        parts_.tiled ? line * across + column : part * part_lines_ + line % part_lines_;
    std::ranges::copy(values.subspan(i * width_, width_), plane.subspan(target * width_).begin());
  }
}

}  // namespace headrace
