// The `convert` stage: changes the element type, and unpacks samples of 1 to 32 bits.
#include <nlohmann/json.hpp>

#include "core/names.hpp"
#include "core/units.hpp"
#include "stages/stage_table.hpp"

namespace headrace {
namespace {

Packing read_sample_type(const Setting& from) {
  const std::string name = lower_case(from.text());
  for (std::uint32_t bits = 1; bits <= Packing::kMaxBits; ++bits) {
    if (name == fmt::format("uint{}", bits)) return {bits, false};
    if (name == fmt::format("int{}", bits)) return {bits, true};
  }
  from.refuse(fmt::format("'{}' is not a packed type; write uintN or intN, with N from 1 to {}",
                          from.text(), Packing::kMaxBits));
}

Packing read_packing(const StageRequest& request, const Setting& from) {
  Packing packing = read_sample_type(from);
  const Setting* order = request.setting.find("packing");
  if (order == nullptr) {
    request.setting.refuse(
        "`packing` is missing; add `big` (highest bit first: VITA 49, RTP video), `little` "
        "(VDIF, Mono10p, Mono12p) or `gige` (Mono10Packed, Mono12Packed)");
  }
  packing.order = static_cast<Packing::Order>(order->choice({"big", "little", "gige"}));
  if (packing.order == Packing::Order::gige && packing.bits != 10 && packing.bits != 12)
    order->refuse("`gige` is for 10 or 12 bits");
  const FrameType& input = request.input;
  if (input.dtype != DType::uint8 || input.marks ||
      input.shape.back() * 8 % packing.stride() != 0) {
    request.refuse_input(
        packing.bits == packing.stride()
            ? fmt::format("uint8 whose last axis holds a whole number of {}-bit samples",
                          packing.bits)
            : "uint8 whose last axis has 3 bytes for every 2 samples");
  }
  return packing;
}

std::vector<float> read_levels(const Setting& setting, std::uint32_t bits) {
  if (bits > Packing::kMaxLevelBits)
    setting.refuse(fmt::format("it is for samples of up to {} bits", Packing::kMaxLevelBits));
  if (setting.items().size() != 1U << bits) {
    setting.refuse(
        fmt::format("it has {} number(s); give one for each of the {} codes of {} bit(s)",
                    setting.items().size(), 1U << bits, bits));
  }
  std::vector<float> levels;
  for (const Setting& item : setting.items()) levels.push_back(read_float(item));
  return levels;
}

/// Declares each two float32 of the stage's output to be one complex64.
void join_pairs(const StageRequest& request, Stage& stage) {
  std::vector<std::uint64_t>& shape = stage.output.shape;
  if (shape.back() % 2 != 0)
    request.refuse_input("I and Q in turn along the last axis, to make complex64");
  shape.back() /= 2;
  if (shape.back() == 1 && shape.size() > 1) shape.pop_back();
  stage.output.dtype = DType::complex64;
  stage.moves_elements = true;
  stage.spread = [unpacked = std::move(stage.spread)](const ElementRanges& gaps) {
    ElementRanges pairs = unpacked ? unpacked(gaps) : gaps;
    for (ByteRange& gap : pairs)
      gap = {gap.offset / 2, (gap.offset + gap.size + 1) / 2 - gap.offset / 2};
    return pairs;
  };
}

Stage make_convert(const StageRequest& request) {
  const Setting& setting = request.setting;
  request.need_real();
  const Setting& target = setting.require("dtype", "float32");
  FrameType output = request.input;
  output.dtype = target.as(parse_dtype);
  if (component_of(output.dtype) == DType::float64)
    target.refuse("convert makes integers, float16, bfloat16, float32 and complex64");
  nlohmann::json parameters{{"dtype", name_of(output.dtype)}};
  if (const Setting* invalid = setting.find("invalid")) {
    if (!is_integer(output.dtype)) invalid->refuse("it is for integer types; floats keep NaN");
    output.marks = invalid->choice({"zero", "mark"}) == 1;
  }
  Packing packing;
  std::vector<float> levels;
  if (const Setting* from = setting.find("from")) {
    packing = read_packing(request, *from);
    output.shape.back() = output.shape.back() * 8 / packing.stride();
    parameters["from"] = lower_case(from->text());
    parameters["packing"] = lower_case(setting.require("packing", "big").text());
    if (const Setting* given = setting.find("levels")) {
      levels = read_levels(*given, packing.bits);
      parameters["levels"] = levels;
      packing.is_signed = false;  // A code's bits are its index among the levels.
    }
  } else {
    setting.forbid({"packing", "levels"}, "it needs `from`, as in `from: uint12`");
  }

  Stage stage = request.begin(parameters);
  stage.output = output;
  stage.output.dtype = component_of(output.dtype);
  PixelWork& work = start_pixel_work(stage);
  work.levels = std::move(levels);
  PixelMap& map = work.map;
  map.packing = packing;
  const bool is_wide = size_of(map.from.dtype) > 2 || packing.bits > Packing::kMaxFloatBits;
  map.integers_only = is_integer(map.from.dtype) && is_wide && is_integer(map.to.dtype);
  // An ExactInteger is signed, so it would clamp the upper half of this type's range.
  if (map.from.dtype == DType::uint64 && map.to.dtype == DType::uint64)
    target.refuse("the frames are uint64 already; remove this stage");
  if (packing.bits != 0) {
    stage.spread = [bits = packing.stride()](ElementRanges gaps) {
      for (ByteRange& gap : gaps) {
        const std::uint64_t first = gap.offset * 8 / bits;
        gap = {first, divide_up<std::uint64_t>((gap.offset + gap.size) * 8, bits) - first};
      }
      return gaps;
    };
  }
  if (is_complex(output.dtype)) join_pairs(request, stage);
  return stage;
}

}  // namespace

StageType stage_types::convert() {
  return {{"dtype", "from", "packing", "levels", "invalid"}, make_convert, {"levels"}};
}

}  // namespace headrace
