// The `convert` stage: changes the element type, and unpacks samples of 4, 10 or 12 bits.
#include <array>
#include <nlohmann/json.hpp>

#include "core/names.hpp"
#include "core/units.hpp"
#include "stages/stage_table.hpp"

namespace headrace {
namespace {

Packing read_packing(const StageRequest& request, const Setting& from) {
  constexpr std::array<std::uint32_t, 3> kBits{4, 10, 12};
  const std::size_t choice = from.choice({"uint4", "int4", "uint10", "int10", "uint12", "int12"});
  const Setting* order = request.setting.find("packing");
  if (order == nullptr) {
    request.setting.refuse(
        "`packing` is missing; add `big` (highest bit first: VITA 49, RTP video), `little` "
        "(Mono10p, Mono12p) or `gige` (Mono12Packed)");
  }
  const Packing packing{kBits.at(choice / 2), choice % 2 == 1,
                        static_cast<Packing::Order>(order->choice({"big", "little", "gige"}))};
  if (packing.order == Packing::Order::gige && packing.bits != 12)
    order->refuse("`gige` is for 12 bits");
  const FrameType& input = request.input;
  if (input.dtype != DType::uint8 || input.marks || input.shape.back() * 8 % packing.bits != 0) {
    request.refuse_input(
        fmt::format("uint8 whose last axis holds a whole number of {}-bit samples", packing.bits));
  }
  return packing;
}

Stage make_convert(const StageRequest& request) {
  const Setting& setting = request.setting;
  request.need_real();
  const Setting& target = setting.require("dtype", "float32");
  FrameType output = request.input;
  output.dtype = target.as(parse_dtype);
  if (is_complex(output.dtype) || output.dtype == DType::float64)
    target.refuse("convert makes integers, float16, bfloat16 and float32");
  nlohmann::json parameters{{"dtype", name_of(output.dtype)}};
  if (const Setting* invalid = setting.find("invalid")) {
    if (!is_integer(output.dtype)) invalid->refuse("it is for integer types; floats keep NaN");
    output.marks = invalid->choice({"zero", "mark"}) == 1;
  }
  Packing packing;
  if (const Setting* from = setting.find("from")) {
    packing = read_packing(request, *from);
    output.shape.back() = output.shape.back() * 8 / packing.bits;
    parameters["from"] = lower_case(from->text());
    parameters["packing"] = lower_case(setting.require("packing", "big").text());
  } else {
    setting.forbid({"packing"}, "it needs `from`, as in `from: uint12`");
  }

  Stage stage = request.begin(parameters);
  stage.output = output;
  PixelMap& map = start_pixel_work(stage).map;
  map.packing = packing;
  map.integers_only =
      is_integer(map.from.dtype) && size_of(map.from.dtype) > 2 && is_integer(map.to.dtype);
  // An ExactInteger is signed, so it would clamp the upper half of this type's range.
  if (map.from.dtype == DType::uint64 && map.to.dtype == DType::uint64)
    target.refuse("the frames are uint64 already; remove this stage");
  if (packing.bits != 0) {
    stage.spread = [bits = packing.bits](ElementRanges gaps) {
      for (ByteRange& gap : gaps) {
        const std::uint64_t first = gap.offset * 8 / bits;
        gap = {first, divide_up<std::uint64_t>((gap.offset + gap.size) * 8, bits) - first};
      }
      return gaps;
    };
  }
  return stage;
}

}  // namespace

StageType stage_types::convert() { return {{"dtype", "from", "packing", "invalid"}, make_convert}; }

}  // namespace headrace
