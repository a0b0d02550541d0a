#include "stages/stage_table.hpp"

#include <algorithm>
#include <array>

#include "core/names.hpp"

namespace headrace {
namespace {

#define HEADRACE_ROW(name) NamedStageType{#name, stage_types::name},
constexpr std::array kStageTypes{HEADRACE_STAGE_TYPES(HEADRACE_ROW)};
#undef HEADRACE_ROW

}  // namespace

const NamedStageType& find_stage_type(const Setting& stage) {
  std::array<std::string_view, kStageTypes.size()> names;
  std::ranges::transform(kStageTypes, names.begin(), &NamedStageType::name);
  return kStageTypes.at(stage.require("type", "convert").as([&](std::string_view name) {
    return choose(name, names);
  }));
}

}  // namespace headrace
