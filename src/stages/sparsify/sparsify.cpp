// The `sparsify` stage: keeps the values above a threshold, with their indices.
#include <nlohmann/json.hpp>

#include "core/sparse_frame.hpp"
#include "stages/select/select_stage.hpp"
#include "stages/stage_table.hpp"

namespace headrace {
namespace {

Stage make_sparsify(const StageRequest& request) {
  const Selection selection = read_selection(request);
  Stage stage = request.begin({{"threshold", selection.threshold}});
  const SparseLayout layout = SparseLayout::of(selection.elements, selection.dtype);
  stage.sized = {"sparse",
                 layout.bytes,
                 {0, layout.values_at},
                 [dtype = selection.dtype](FrameInfo& frame, std::uint32_t values) {
                   lay_out_sparse(frame, dtype, values);
                 }};
  stage.lost_input = Stage::LostInput::lowest;
  stage.open = make_select_opener(selection, 0, true);
  return stage;
}

}  // namespace

StageType stage_types::sparsify() { return {{"threshold"}, make_sparsify, {"threshold"}}; }

}  // namespace headrace
