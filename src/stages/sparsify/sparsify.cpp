// The `sparsify` stage: keeps the values above a threshold, with their indices.
#include <nlohmann/json.hpp>

#include "stages/select/select_stage.hpp"
#include "stages/stage_table.hpp"

namespace headrace {
namespace {

Stage make_sparsify(const StageRequest& request) {
  const Selection selection = read_selection(request);
  Stage stage = request.begin({{"threshold", selection.threshold}});
  stage.writes = Stage::Writes::sparse;
  stage.lost_input = Stage::LostInput::lowest;
  stage.open = make_select_opener(selection, 0, true);
  return stage;
}

}  // namespace

StageType stage_types::sparsify() { return {{"threshold"}, make_sparsify}; }

}  // namespace headrace
