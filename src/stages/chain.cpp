#include "stages/chain.hpp"

#include <algorithm>

#include "core/units.hpp"
#include "stages/stage_table.hpp"
#include "stages/value_range.hpp"

namespace headrace {
namespace {

void add_stage_fields(const Stage& stage, const Setting& setting,
                      std::vector<std::string>& fields) {
  for (const std::string& name : stage.added_fields) {
    if (std::ranges::find(fields, name) != fields.end())
      setting.refuse(fmt::format("frames already have the field '{}'; add another name", name));
    if (fields.size() >= Chain::kMaxFields)
      setting.refuse(fmt::format("a frame may have {} fields; add fewer", Chain::kMaxFields));
    fields.push_back(name);
  }
}

}  // namespace

Chain Chain::read(const Setting& list, const FrameType& input, ChainContext context) {
  if (list.items().size() > kMaxStages)
    list.refuse(fmt::format("a pipeline may have {} stages at most", kMaxStages));
  Chain chain{input, {}, context.fields.size()};
  std::optional<ValueRange> values = ValueRange::of(input.element());
  for (const Setting& setting : list.items()) {
    const auto& [name, describe] = find_stage_type(setting);
    if (const SizedOutput* const sized = chain.sized_output()) {
      setting.refuse(fmt::format("no stage takes {} frames; put {} last", sized->adjective,
                                 chain.stages.back().info.type));
    }
    StageType type = describe();
    type.keys.insert(type.keys.begin(), "type");
    setting.allow(type.keys);
    Stage stage = type.stage_for({name, setting, chain.output(), context, input.dtype});
    chain.recipes.push_back({setting, context});
    // What that function refers to lasts only while the file is read.
    chain.recipes.back().context.gpu = nullptr;
    if ((stage.pixels ? 1 : 0) + (stage.open ? 1 : 0) + (stage.open_results ? 1 : 0) != 1)
      fail("the code of the stage {} must set exactly one of pixels, open and open_results", name);
    if (const std::size_t bytes = std::max(stage.output_bytes(), stage.work_bytes); bytes > kGiB) {
      setting.refuse(fmt::format(
          "a frame would need {} in this stage, but the limit is 1 GiB; make frames smaller",
          format_size(bytes)));
    }
    if (stage.check_device) {
      stage.check_device = [check = stage.check_device, setting](bool on_gpu) {
        setting.with_location([&] { check(on_gpu); });
      };
    }
    values = follow_values(stage, values, setting.location());
    context.raw_values &= stage.values == Stage::Values::same;
    const bool reshapes = stage.output.shape != stage.input.shape;
    if (stage.moves_elements || (!stage.pixels && reshapes)) context.parts.reset();
    if (stage.ids_merged != 0) context.id_step = 1;
    add_stage_fields(stage, setting, context.fields);
    // Even a result of complete frames may lack something.
    if (stage.gives_results()) context.delivers_incomplete = true;
    chain.stages.push_back(std::move(stage));
    if (chain.flag_reader() != nullptr) context.flags_high_gain = false;
  }
  chain.parts = context.parts;
  chain.fields = std::move(context.fields);
  return chain;
}

bool Chain::has_variable_output() const {
  return sized_output() != nullptr || std::ranges::any_of(stages, &Stage::vetoes);
}

bool Chain::gives_results() const { return std::ranges::any_of(stages, &Stage::gives_results); }

bool Chain::changes_frames() const {
  return !stages.empty() && stages.front().info.type != "compress";
}

bool Chain::writes() const {
  return std::ranges::any_of(
      stages, [](const Stage& stage) { return stage.writes != Stage::Writes::nothing; });
}

std::size_t Chain::fields_before(std::size_t index) const {
  std::size_t count = kept_fields;
  for (const Stage& stage : std::span(stages).first(index)) count += stage.added_fields.size();
  return count;
}

std::string Chain::name_of_stage(std::size_t index) const {
  const Stage& stage = stages[index];
  return fmt::format("stages.{} ({}{}{})", index, stage.info.type, stage.code.empty() ? "" : " ",
                     stage.code);
}

const Stage* Chain::flag_reader() const {
  const auto found = std::ranges::find_if(
      stages, [](const Stage& stage) { return stage.pixels && stage.pixels->high_gain; });
  return found == stages.end() ? nullptr : &*found;
}

std::optional<Transform> Chain::as_transform(bool big_endian) const {
  if (!zeroes_losses()) return std::nullopt;
  std::vector<ScaleOffset> steps;
  for (const Stage& stage : stages) {
    if (!stage.scale_offset) return std::nullopt;
    steps.push_back(*stage.scale_offset);
  }
  return Transform::of(input.dtype, big_endian, steps);
}

bool Chain::zeroes_losses() const {
  // Compression leaves the values as they would be without it.
  std::span<const Stage> before = stages;
  if (!before.empty() && before.back().info.type == "compress")
    before = before.first(before.size() - 1);
  const auto scales = [](const Stage& stage) { return stage.scale_offset.has_value(); };
  // A Transform would scale an invalid value like any other.
  return !input.marks && !input_has_nan && std::ranges::all_of(before, scales) &&
         Transform::can_do(input.dtype, before.size());
}

std::size_t Chain::widest_bytes() const {
  std::size_t widest = input_bytes();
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
