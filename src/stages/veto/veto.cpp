// The `veto` stage: drops the frames that have too few values above a threshold.
#include <nlohmann/json.hpp>

#include "stages/select/select_stage.hpp"
#include "stages/stage_table.hpp"

namespace headrace {
namespace {

Stage make_veto(const StageRequest& request) {
  const Selection selection = read_selection(request);
  const Setting* pixels = request.setting.find("min_pixels");
  const auto min_count =
      static_cast<std::uint32_t>(pixels != nullptr ? pixels->count(0, selection.elements) : 1);
  Stage stage = request.begin({{"threshold", selection.threshold}, {"min_pixels", min_count}});
  stage.writes = Stage::Writes::nothing;
  stage.lost_input = Stage::LostInput::lowest;
  stage.vetoes = true;
  stage.open = make_select_opener(selection, min_count, false);
  stage.values = Stage::Values::same;
  return stage;
}

}  // namespace

StageType stage_types::veto() {
  return {{"threshold", "min_pixels"}, make_veto, {"threshold", "min_pixels"}};
}

}  // namespace headrace
