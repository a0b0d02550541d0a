#include "stages/select/select_stage.hpp"

#include <algorithm>
#include <cmath>

#include "core/bytes.hpp"
#include "core/units.hpp"
#include "stages/launch.hpp"

namespace headrace {
namespace {

Selection selection_above(double threshold, Element element, std::uint32_t elements) {
  Selection selection{element.dtype, elements, threshold};
  if (!is_integer(element.dtype)) return selection;
  with_integer_type(element.dtype, [&]<typename T>(T) {
    const Wide next = static_cast<Wide>(std::floor(clamp(threshold, -1e20, 1e20))) + 1;
    const Wide lowest = std::max<Wide>(next, mark_or_clamp(kMin<T>, false, element.marks));
    const Wide highest = +mark_or_clamp(kMax<T>, false, element.marks);
    selection.lowest = lowest <= highest ? static_cast<std::uint64_t>(lowest) : 1;
    selection.highest = lowest <= highest ? static_cast<std::uint64_t>(highest) : 0;
  });
  return selection;
}

}  // namespace

Selection read_selection(const StageRequest& request) {
  const FrameType& input = request.input;
  request.need_real();
  const Setting& setting = request.setting.require("threshold", "6");
  read_float(setting);
  const Selection selection =
      selection_above(setting.as(parse_number), input.element(), input.elements());
  if (!is_integer(input.dtype)) return selection;
  with_integer_type(input.dtype, [&]<typename T>(T) {
    const auto passes = selection.test<T>();
    if (!passes(mark_or_clamp(kMax<T>, false, input.marks)))
      setting.refuse(fmt::format("no {} is above it; lower it", name_of(input.dtype)));
    // Lost elements are given the lowest value, which must therefore not pass.
    if (passes(kMin<T>) && !input.marks && request.context.delivers_incomplete) {
      setting.refuse(
          fmt::format("every {} is above it, and so would lost pixels be; raise it, or convert to "
                      "float32 first",
                      name_of(input.dtype)));
    }
  });
  return selection;
}

Opener make_select_opener(const Selection& selection, std::uint32_t min_count, bool gathers) {
  return [=](const StageContext& context) -> Step {
    const std::size_t tiles = std::size_t{context.max_frames} * selection.tiles();
    const auto scratch = std::make_shared<Buffer>(
        context.processor.memory(),
        tiles * (sizeof(std::uint32_t) + (gathers ? Selection::kTile / 8 : 0)));
    const SparseLayout layout = SparseLayout::of(selection.elements, selection.dtype);
    return [=](const Frames& frames, auto) {
      auto* const before_tile = scratch->as<std::uint32_t>();
      const Counts counts{
          before_tile, context.totals,
          gathers ? reinterpret_cast<std::uint16_t*>(before_tile + tiles) : nullptr};
      run_on(context.processor, cpu::count, HEADRACE_CUDA_ONLY(cuda::count), selection, min_count,
             frames, counts);
      if (gathers)
        run_on(context.processor, cpu::gather, HEADRACE_CUDA_ONLY(cuda::gather), selection, layout,
               frames, counts);
    };
  };
}

}  // namespace headrace
