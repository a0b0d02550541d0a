#include "stages/chain.hpp"

#include <algorithm>
#include <array>
#include <nlohmann/json.hpp>

#include "core/json_text.hpp"
#include "core/names.hpp"
#include "core/units.hpp"
#include "stages/stage_type.hpp"

namespace headrace {
namespace {

struct StageType {
  std::string_view name;
  Stage (*read)(const StageRequest&);
};

constexpr std::array<StageType, 12> kStageTypes{{
    {"scale_offset", read_scale_offset},
    {"convert", read_convert},
    {"flat_field", read_flat_field},
    {"jungfrau", read_jungfrau},
    {"reshape", read_reshape},
    {"crop", read_crop},
    {"bin", read_bin},
    {"normalize", read_normalize},
    {"veto", read_veto},
    {"sparsify", read_sparsify},
    {"spectrum", read_spectrum},
    {"plugin", read_plugin},
}};

const StageType& stage_type(const Setting& setting) {
  std::array<std::string_view, kStageTypes.size()> names;
  std::ranges::transform(kStageTypes, names.begin(), &StageType::name);
  return kStageTypes.at(setting.require("type", "convert").as([&](std::string_view name) {
    return choose(name, names);
  }));
}

}  // namespace

Stage StageRequest::begin(const nlohmann::json& parameters) const {
  return {{{}, json_text(parameters)}, input, input};
}

void StageRequest::refuse_input(std::string_view needs) const {
  setting.refuse(
      fmt::format("{} gets {}, but takes {}", stage_type(setting).name, input.text(), needs));
}

void StageRequest::need_real() const {
  if (is_complex(input.dtype))
    refuse_input("real numbers; declare complex samples as float32 with a last axis of 2");
}

float read_float(const Setting& setting) {
  const double value = setting.as(parse_number);
  if (std::abs(value) > std::numeric_limits<float>::max())
    setting.refuse("it does not fit a float32");
  return static_cast<float>(value);
}

Chain Chain::read(const Setting& list, const FrameType& input, const ChainContext& context) {
  if (list.items().size() > kMaxStages)
    list.refuse(fmt::format("a pipeline may have {} stages", kMaxStages));
  Chain chain{input};
  for (const Setting& setting : list.items()) {
    const StageType& type = stage_type(setting);
    if (chain.sparse()) setting.refuse("no stage takes sparse frames; put sparsify last");
    Stage stage = type.read({setting, chain.output(), context, input.dtype});
    stage.info.type = type.name;
    if (const std::size_t bytes = std::max(stage.output_bytes(), stage.work_bytes); bytes > kGiB) {
      setting.refuse(fmt::format(
          "a frame would come to {}, and may have 1 GiB; make frames smaller", format_size(bytes)));
    }
    if (stage.check_device) {
      stage.check_device = [check = stage.check_device, setting](bool on_gpu) {
        setting.with_location([&] { check(on_gpu); });
      };
    }
    chain.stages.push_back(std::move(stage));
  }
  return chain;
}

bool Chain::has_variable_output() const {
  return sparse() || std::ranges::any_of(stages, &Stage::vetoes);
}

std::size_t Chain::widest_bytes() const {
  std::size_t widest = input.bytes();
  for (const Stage& stage : stages)
    widest = std::max({widest, stage.output_bytes(), stage.work_bytes});
  return widest;
}

std::vector<StageInfo> Chain::infos() const {
  std::vector<StageInfo> all(stages.size());
  std::ranges::transform(stages, all.begin(), &Stage::info);
  return all;
}

void Chain::check_device(bool on_gpu) const {
  for (const Stage& stage : stages) {
    if (stage.check_device) stage.check_device(on_gpu);
  }
}

}  // namespace headrace
