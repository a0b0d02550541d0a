// The `transpose` and `flip` stages, which reorder and reverse a frame's axes as NumPy does.
#include <algorithm>
#include <cmath>
#include <nlohmann/json.hpp>
#include <numeric>

#include "arrays/stored_array.hpp"
#include "core/units.hpp"
#include "stages/rearrange/rearrangement.hpp"
#include "stages/stage_table.hpp"

namespace headrace {
namespace {

/// Reads different axes of the input. A negative one counts from the last.
std::vector<std::size_t> read_axes(const Setting& setting, const FrameType& input) {
  const std::size_t count = input.shape.size();
  std::vector<std::size_t> axes;
  for (const Setting& item : setting.items()) {
    const double number = item.as(parse_number);
    const double axis = number < 0 ? number + static_cast<double>(count) : number;
    if (axis < 0 || axis >= static_cast<double>(count) || axis != std::floor(axis)) {
      item.refuse(
          fmt::format("frames of {} have the axes 0 to {}", shape_text(input.shape), count - 1));
    }
    if (std::ranges::count(axes, static_cast<std::size_t>(axis)) > 0)
      item.refuse("an axis may be named only once");
    axes.push_back(static_cast<std::size_t>(axis));
  }
  return axes;
}

/// The map whose axes are the input's in that `order`, and which reverses the `flipped` ones.
ElementMap map_of_axes(const FrameType& input, std::span<const std::size_t> order,
                       std::span<const std::size_t> flipped) {
  ElementMap map{{}, {0}};
  for (const std::size_t axis : order) {
    const auto length = static_cast<std::uint32_t>(input.shape[axis]);
    std::uint32_t stride = 1;
    for (const std::uint64_t later : std::span(input.shape).subspan(axis + 1)) stride *= later;
    const bool reversed = std::ranges::count(flipped, axis) > 0;
    std::vector<std::uint32_t> sources;
    sources.reserve(map.sources.size() * length);
    for (const std::uint32_t start : map.sources) {
      for (std::uint32_t i = 0; i < length; ++i)
        sources.push_back(start + (reversed ? length - 1 - i : i) * stride);
    }
    map.sources = std::move(sources);
    map.shape.push_back(length);
  }
  return map;
}

std::vector<std::size_t> axes_in_order(const FrameType& input) {
  std::vector<std::size_t> axes(input.shape.size());
  std::iota(axes.begin(), axes.end(), 0);
  return axes;
}

Stage make_transpose(const StageRequest& request) {
  need_mappable_input(request);
  std::vector<std::size_t> order = axes_in_order(request.input);
  std::ranges::reverse(order);
  if (const Setting* axes = request.setting.find("axes")) {
    order = read_axes(*axes, request.input);
    if (order.size() != request.input.shape.size())
      axes->refuse(fmt::format("it must name every axis of {}", shape_text(request.input.shape)));
  }
  Stage stage = request.begin({{"axes", order}});
  rearrange(stage, map_of_axes(request.input, order, {}));
  return stage;
}

Stage make_flip(const StageRequest& request) {
  need_mappable_input(request);
  const Setting& axis = request.setting.require("axis", "0");
  const std::vector<std::size_t> flipped = read_axes(axis, request.input);
  if (flipped.empty()) axis.refuse("name an axis, or remove the stage");
  Stage stage = request.begin({{"axis", flipped}});
  rearrange(stage, map_of_axes(request.input, axes_in_order(request.input), flipped));
  return stage;
}

}  // namespace

StageType stage_types::transpose() { return {{"axes"}, make_transpose}; }
StageType stage_types::flip() { return {{"axis"}, make_flip}; }

}  // namespace headrace
