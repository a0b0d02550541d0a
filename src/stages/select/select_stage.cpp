// `veto` and `sparsify`.
#include <nlohmann/json.hpp>

#include "core/units.hpp"
#include "stages/stage_type.hpp"

namespace headrace {
namespace {

Selection read_selection(const StageRequest& request) {
  const FrameType& input = request.input;
  request.need_real();
  const Setting& setting = request.setting.require("threshold", "6");
  read_float(setting);
  const Selection selection =
      Selection::above(setting.as(parse_number), input.element(), input.elements());
  if (!is_integer(input.dtype)) return selection;
  with_integer_type(input.dtype, [&]<typename T>(T) {
    const auto passes = selection.test<T>();
    if (!passes(settle(kMax<T>, false, input.marks)))
      setting.refuse(fmt::format("no {} is above it; lower it", name_of(input.dtype)));
    // Lost elements are given that value, so that they do not pass.
    if (passes(kMin<T>) && !input.marks && request.context.delivers_incomplete) {
      setting.refuse(
          fmt::format("every {} is above it, and so would lost pixels be; raise it, or convert to "
                      "float32 first",
                      name_of(input.dtype)));
    }
  });
  return selection;
}

/// Counts, and for a sparse stage gathers too.
auto selecting(const Selection& selection, std::uint32_t least, bool gathers) {
  return [=](const StageContext& context) -> Step {
    const std::size_t tiles = std::size_t{context.most_frames} * selection.tiles();
    const auto notes = std::make_shared<Buffer>(
        context.processor.memory(),
        tiles * (sizeof(std::uint32_t) + (gathers ? Selection::kTile / 8 : 0)));
    const SparseLayout room = SparseLayout::of(selection.elements, selection.dtype);
    return [=](const Frames& frames, auto) {
      auto* const before_tile = notes->as<std::uint32_t>();
      const Counts counts{
          before_tile, context.totals,
          gathers ? reinterpret_cast<std::uint16_t*>(before_tile + tiles) : nullptr};
      context.processor.count(selection, least, frames, counts);
      if (gathers) context.processor.gather(selection, room, frames, counts);
    };
  };
}

}  // namespace

Stage read_veto(const StageRequest& request) {
  request.setting.allow({"type", "threshold", "min_pixels"});
  const Selection selection = read_selection(request);
  const Setting* pixels = request.setting.find("min_pixels");
  const auto least =
      static_cast<std::uint32_t>(pixels != nullptr ? pixels->count(0, selection.elements) : 1);
  Stage stage = request.begin({{"threshold", selection.threshold}, {"min_pixels", least}});
  stage.writes = Stage::Writes::nothing;
  stage.lost_input = Stage::LostInput::the_least;
  stage.vetoes = true;
  stage.open = selecting(selection, least, false);
  return stage;
}

Stage read_sparsify(const StageRequest& request) {
  request.setting.allow({"type", "threshold"});
  const Selection selection = read_selection(request);
  Stage stage = request.begin({{"threshold", selection.threshold}});
  stage.writes = Stage::Writes::sparse;
  stage.lost_input = Stage::LostInput::the_least;
  stage.open = selecting(selection, 0, true);
  return stage;
}

}  // namespace headrace
