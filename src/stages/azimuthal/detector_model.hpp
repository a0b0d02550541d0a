#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

namespace headrace {

/// What pyFAI assumes of a detector that a .poni file names. Pairs are for the rows, and then the
/// columns.
struct DetectorModel {
  using Shape = std::array<std::uint32_t, 2>;

  /// Throws InputError for a detector whose pixels or mask are not known here.
  static DetectorModel named(const std::string& name);

  /// Throws InputError if the detector cannot give images of this shape.
  void check_shape(Shape image) const;
  /// Returns where each pixel along an axis begins, in metres, and where the last ends.
  [[nodiscard]] std::vector<double> edges(std::size_t axis, std::uint32_t pixels) const;
  /// Whether a row or a column has no sensor.
  [[nodiscard]] bool is_gap(std::size_t axis, std::uint32_t index) const;

  std::array<double, 2> pixel{};
  /// The sizes of a module and of the gaps between modules, if the image has such gaps.
  Shape module{};
  Shape gap{};
  /// A module of CdTe has two sensors, with this many columns between them.
  std::uint32_t seam = 0;
  /// If it is not 0, chips of this size meet in pixels that are twice as wide.
  std::uint32_t chip = 0;
  /// Whether -1, -2 and -3 mark pixels that have no value.
  bool has_dummies = false;
  std::optional<Shape> shape{};
  /// Whether the index runs against the axis of the laboratory.
  std::array<bool, 2> reversed{};
};

}  // namespace headrace
