#include "stages/rearrange/assembled_image.hpp"

#include <algorithm>
#include <cmath>

#include "arrays/stored_array.hpp"
#include "core/units.hpp"

namespace headrace {
namespace {

using Pixel = std::array<std::int64_t, 2>;

/// A panel on the image's grid.
struct SnappedPanel {
  explicit SnappedPanel(const Panel& panel) {
    double skew_squared = 0;
    for (std::size_t axis = 0; axis < 2; ++axis) {
      const auto round = [&](const Panel::Vector& vector) {
        return std::llrint(clamp(vector.at(axis), -1e9, 1e9));
      };
      slow.at(axis) = round(panel.slow.step);
      fast.at(axis) = round(panel.fast.step);
      // A pixel is named by its lowest corner.
      first.at(axis) =
          round(panel.corner) + std::min<std::int64_t>(slow.at(axis) + fast.at(axis), 0);
      const auto drift = [&](const Panel::Axis& along, std::int64_t step) {
        return std::abs(along.step.at(axis) - static_cast<double>(step)) * along.count;
      };
      skew_squared +=
          std::pow(drift(panel.slow, slow.at(axis)) + drift(panel.fast, fast.at(axis)), 2);
    }
    skew = std::sqrt(skew_squared);
    const auto is_unit = [](Pixel step) { return std::abs(step[0]) + std::abs(step[1]) == 1; };
    if (!is_unit(slow) || !is_unit(fast) || (slow[0] == 0) == (fast[0] == 0)) {
      reject(
          "panel {} does not lie along x and y, so its pixels have no places on a grid; use `map`",
          panel.name);
    }
  }

  [[nodiscard]] Pixel at(std::int64_t row, std::int64_t column) const {
    return {first[0] + row * slow[0] + column * fast[0],
            first[1] + row * slow[1] + column * fast[1]};
  }

  Pixel first{};
  Pixel slow{};
  Pixel fast{};
  /// How many pixels the rounding of its angle moves the panel's far corner.
  double skew = 0;
};

/// The shape by which the panels index a frame. Modules may be stacked along the rows in the one,
/// and have an axis of their own in the other.
std::vector<std::uint64_t> indexed_shape(const std::vector<Panel>& panels, const FrameType& input) {
  std::vector<std::uint64_t> reach(panels.front().module.size() + 2);
  for (const Panel& panel : panels) {
    if (panel.module.size() + 2 != reach.size())
      reject("panel {} has other `dim` keys than panel {}", panel.name, panels.front().name);
    std::vector<std::uint64_t> ends;
    ends.reserve(reach.size());
    for (const std::uint64_t index : panel.module) ends.push_back(index + 1);
    for (const Panel::Axis& axis : {panel.slow, panel.fast})
      ends.push_back(axis.first + axis.count);
    std::ranges::transform(reach, ends, reach.begin(), std::ranges::max);
  }
  if (reach.size() == input.shape.size() &&
      std::ranges::equal(reach, input.shape, std::less_equal<>()))
    return input.shape;
  double elements = 1;
  for (const std::uint64_t length : reach) elements *= static_cast<double>(length);
  if (reach.size() != input.shape.size() && reach.back() == input.shape.back() &&
      elements == input.elements())
    return reach;
  reject("its panels are for frames of {}, but those here are {}", shape_text(reach),
         shape_text(input.shape));
}

}  // namespace

AssembledImage assemble_panels(const CrystfelGeometry& geometry, const FrameType& input) {
  const std::vector<std::uint64_t> shape = indexed_shape(geometry.panels, input);
  Pixel lowest{INT64_MAX, INT64_MAX};
  Pixel highest{INT64_MIN, INT64_MIN};
  double skew = 0;
  std::uint64_t pixels = 0;
  for (const Panel& panel : geometry.panels) {
    const SnappedPanel snapped(panel);
    for (const Pixel& end :
         {snapped.first, snapped.at(panel.slow.count - 1, panel.fast.count - 1)}) {
      std::ranges::transform(lowest, end, lowest.begin(), std::ranges::min);
      std::ranges::transform(highest, end, highest.begin(), std::ranges::max);
    }
    skew = std::max(skew, snapped.skew);
    pixels += std::uint64_t{panel.slow.count} * panel.fast.count;
  }
  AssembledImage image{.centre = {-lowest[0], -lowest[1]}};
  const std::int64_t rows = highest[0] - lowest[0] + 1;
  const std::int64_t columns = highest[1] - lowest[1] + 1;
  if (std::max<std::uint64_t>(rows * columns, pixels) > ElementMap::kMaxElements) {
    reject("its panels span [{}, {}] with {} pixels, but an image may have {}; check their corners",
           rows, columns, format_count(pixels), format_count(ElementMap::kMaxElements));
  }
  image.map = {{static_cast<std::uint64_t>(rows), static_cast<std::uint64_t>(columns)},
               std::vector(static_cast<std::size_t>(rows * columns), ElementMap::kGap)};

  std::uint64_t hidden = 0;
  for (const Panel& panel : geometry.panels) {
    const SnappedPanel snapped(panel);
    std::uint64_t module = 0;
    for (std::size_t axis = 0; axis < panel.module.size(); ++axis)
      module = module * shape[axis] + panel.module[axis];
    const std::uint64_t first_row = module * shape[shape.size() - 2] + panel.slow.first;
    for (std::uint32_t row = 0; row < panel.slow.count; ++row) {
      const auto start =
          static_cast<std::uint32_t>((first_row + row) * shape.back() + panel.fast.first);
      for (std::uint32_t column = 0; column < panel.fast.count; ++column) {
        const auto [y, x] = snapped.at(row, column);
        std::uint32_t& source = image.map.sources[(y - lowest[0]) * columns + x - lowest[1]];
        hidden += std::exchange(source, start + column) != ElementMap::kGap ? 1 : 0;
      }
    }
  }

  const auto warn = [&](bool applies, std::string text) {
    if (applies) image.warnings.push_back(std::move(text));
  };
  warn(hidden > 0,
       fmt::format("panels overlap, so later ones hide {} pixels", format_count(hidden)));
  warn(pixels < input.elements(),
       fmt::format("its panels cover only {} of a frame's {} pixels", format_count(pixels),
                   format_count(input.elements())));
  warn(skew > 1,
       fmt::format("panels are turned to the nearest right angle, which moves pixels by up "
                   "to {:.1f}",
                   skew));
  warn(geometry.masks,
       "its bad regions and masks are not applied; give a `mask` to a stage before this one");
  return image;
}

}  // namespace headrace
