#include "stages/stage_change.hpp"

#include <fmt/ranges.h>

#include <algorithm>
#include <nlohmann/json.hpp>

#include "stages/stage_table.hpp"
#include "stages/value_range.hpp"

namespace headrace {
namespace {

void check_keys(const std::string& stage, const StageType& type, const nlohmann::json& keys) {
  if (type.changeable.empty())
    reject("{} cannot be changed while the relay runs; edit the pipeline file and restart", stage);
  if (!keys.is_object() || keys.empty())
    reject("give the new values of {} as a JSON object, with any of: {}", stage,
           fmt::join(type.changeable, ", "));
  for (const auto& [key, value] : keys.items()) {
    if (std::ranges::count(type.changeable, key) == 0) {
      reject("'{:.64}' is not among the keys of {} that can change while the relay runs: {}", key,
             stage, fmt::join(type.changeable, ", "));
    }
  }
}

/// The stage reads all its files again, but a change must bring in only what it names.
void check_other_files(const Stage& old, const Stage& made, const nlohmann::json& keys) {
  const auto hashes_of_files = [](const Stage& stage) {
    return nlohmann::json::parse(stage.info.parameters).value("sha256", nlohmann::json::object());
  };
  const nlohmann::json before = hashes_of_files(old);
  const nlohmann::json after = hashes_of_files(made);
  for (const auto& [key, hash] : before.items()) {
    if (!keys.contains(key) && after.value(key, nlohmann::json()) != hash) {
      reject(
          "the file of `{0}` has been modified since it was read; put it back, or give `{0}` in "
          "this change too",
          key);
    }
  }
}

}  // namespace

Chain change_stage(Chain chain, std::size_t index, const std::string& keys,
                   Setting::Locate locate) {
  StageRecipe& recipe = chain.recipes.at(index);
  const Stage& old = chain.stages[index];
  const auto& [name, describe] = find_stage_type(recipe.setting);
  const StageType type = describe();
  const auto parsed = nlohmann::json::parse(keys, nullptr, false);
  check_keys(fmt::format("stages.{} ({})", index, name), type, parsed);

  recipe.setting = recipe.setting.overlaid(keys, "the change", std::move(locate));
  const FrameType& input = index == 0 ? chain.input : chain.stages[index - 1].output;
  Stage made = type.stage_for({name, recipe.setting, input, recipe.context, chain.input.dtype});
  if (made.output != old.output) {
    recipe.setting.refuse(fmt::format(
        "frames would become {}, but consumers and files expect {}; that needs a restart",
        made.output.text(), old.output.text()));
  }
  check_other_files(old, made, parsed);
  chain.stages[index] = std::move(made);

  std::optional<ValueRange> values = ValueRange::of(chain.input.element());
  for (std::size_t i = 0; i < chain.stages.size(); ++i)
    values = follow_values(chain.stages[i], values, chain.recipes[i].setting.location());
  return chain;
}

}  // namespace headrace
