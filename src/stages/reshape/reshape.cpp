// The `reshape` stage: gives frames another shape, and moves no bytes.
#include <algorithm>
#include <nlohmann/json.hpp>

#include "arrays/stored_array.hpp"
#include "core/frame_limits.hpp"
#include "core/units.hpp"
#include "stages/stage_table.hpp"

namespace headrace {
namespace {

Stage make_reshape(const StageRequest& request) {
  const Setting& lengths = request.setting.require("shape", "[2048, 2]");
  std::vector<std::uint64_t> shape;
  std::uint64_t elements = 1;
  for (const Setting& length : lengths.items()) {
    shape.push_back(length.count(1, kGiB));
    elements = std::min<std::uint64_t>(elements * shape.back(), 2 * kGiB);
  }
  if (shape.empty() || shape.size() > kMaxAxes || elements != request.input.elements()) {
    lengths.refuse(fmt::format("it needs up to {} lengths whose product is {}, as that of {} is",
                               kMaxAxes, request.input.elements(),
                               shape_text(request.input.shape)));
  }
  Stage stage = request.begin({{"shape", shape}});
  stage.output.shape = shape;
  stage.writes = Stage::Writes::nothing;
  stage.open = [](const StageContext&) -> Step { return [](const Frames&, auto) {}; };
  stage.values = Stage::Values::same;
  return stage;
}

}  // namespace

StageType stage_types::reshape() { return {{"shape"}, make_reshape}; }

}  // namespace headrace
