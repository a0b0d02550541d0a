#pragma once

#include <optional>
#include <span>

#include "core/part_grid.hpp"
#include "stages/stage.hpp"

namespace headrace {

/// Where the pixels of each module lie in a frame. A detector numbers its modules from 0, down its
/// first column and then down the next.
class ModuleGrid {
 public:
  /// Returns nothing if the parts do not make that many equal modules.
  static std::optional<ModuleGrid> of(const FrameType& frame, PartGrid parts, std::size_t modules);

  [[nodiscard]] FrameType module_type() const;
  /// Whether the frame is simply its modules end to end, in the order of their ids.
  [[nodiscard]] bool is_in_order() const;
  /// Copies one value for each of a module's pixels to its place in a plane of the frame.
  void place(std::size_t module, std::span<const double> values, std::span<double> plane) const;

 private:
  ModuleGrid() = default;

  PartGrid parts_;
  std::size_t modules_down_ = 0;
  std::size_t part_lines_ = 0;
  std::size_t lines_ = 0;  // This and the width are those of a module.
  std::size_t width_ = 0;
};

}  // namespace headrace
