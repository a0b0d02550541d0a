// The `integrate` stage: sums or averages groups of frames.
#include <algorithm>
#include <nlohmann/json.hpp>

#include "core/units.hpp"
#include "stages/integrate/integrator.hpp"
#include "stages/results.hpp"
#include "stages/stage_table.hpp"

namespace headrace {
namespace {

constexpr std::uint64_t kMaxIntegrated = 1'000'000;
static_assert(kMaxIntegrated < Results::kMaxHeldFrames);

DType type_of_sums(const StageRequest& request, const Setting& frames, std::uint32_t count) {
  const DType term = request.input.dtype;
  if (is_complex(term)) return term;
  if (is_integer(term) && size_of(term) == 8)
    request.refuse_input("integers of up to 32 bits for a sum; convert first, or use `mean: true`");
  if (is_integer(term) && size_of(term) == 2 && count > Accumulation::kMaxFrames) {
    frames.refuse(
        fmt::format("a sum of more than {} frames of {} could overflow; convert to 32 bits first, "
                    "or use `mean: "
                    "true`",
                    format_count(Accumulation::kMaxFrames), name_of(term)));
  }
  return sum_type(term);
}

std::string read_count_field(const StageRequest& request) {
  const Setting* const named = request.setting.find("count_field");
  if (named != nullptr) return named->as(parse_field_name);
  if (std::ranges::count(request.context.fields, "count") > 0)
    request.setting.refuse("frames already have the field 'count'; add `count_field: NAME`");
  return "count";
}

Stage make_integrate(const StageRequest& request) {
  const Setting& frames = request.setting.require("frames", "100");
  const auto count = static_cast<std::uint32_t>(frames.count(1, kMaxIntegrated));
  const Setting* const averages = request.setting.find("mean");
  const bool mean = averages != nullptr && averages->flag();
  const std::uint64_t id_step = request.even_id_step();

  const Setting* const first = request.setting.find("first_id");
  const std::uint64_t first_id = first != nullptr ? first->count(0, UINT64_MAX) : 0;
  const auto shift = static_cast<std::uint32_t>((count - first_id / id_step % count) % count);

  Stage stage = request.begin({{"frames", count}, {"mean", mean}, {"first_id", first_id}});
  if (mean) {
    stage.output.dtype = is_complex(request.input.dtype) ? DType::complex64 : DType::float32;
    stage.output.marks = true;
  } else {
    stage.output.dtype = type_of_sums(request, frames, count);
  }
  stage.added_fields = {read_count_field(request)};
  stage.ids_merged = count;
  stage.open_results = [options =
                            Integrator::Options{request.input, stage.output.bytes(), count, id_step,
                                                shift, mean, request.context.fields.size()}](
                           const StageContext& context) -> ResultStep {
    return [integrator = std::make_shared<Integrator>(options, context.processor)](
               const Frames& batch, std::span<const FrameInfo> infos, Results& results) {
      (*integrator)(batch, infos, results);
    };
  };
  return stage;
}

}  // namespace

StageType stage_types::integrate() {
  return {{"frames", "mean", "first_id", "count_field"}, make_integrate};
}

}  // namespace headrace
