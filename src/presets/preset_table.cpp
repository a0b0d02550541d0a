#include "presets/preset_table.hpp"

#include <algorithm>

#include "core/names.hpp"

namespace headrace {
namespace {

#define HEADRACE_NAME(name) std::string_view(#name),
#define HEADRACE_TYPE(name) preset_types::name(),
constexpr std::array kPresetNames{HEADRACE_PRESET_TYPES(HEADRACE_NAME)};
auto all_presets() { return std::array{HEADRACE_PRESET_TYPES(HEADRACE_TYPE)}; }
#undef HEADRACE_NAME
#undef HEADRACE_TYPE

}  // namespace

LayoutSpec read_preset(const Setting& layout, std::vector<std::string_view> general_keys,
                       const StreamInfo& frame, std::optional<bool> big_endian) {
  const auto types = all_presets();
  layout.allow(all_keys(std::move(general_keys), types));
  const Setting* preset = layout.find("preset");
  const PresetType* chosen =
      preset == nullptr
          ? nullptr
          : &types.at(preset->as([](std::string_view text) { return choose(text, kPresetNames); }));
  for (std::size_t i = 0; i < types.size(); ++i) {
    for (const std::string_view key : types[i].keys) {
      if (chosen == nullptr || std::ranges::count(chosen->keys, key) == 0)
        layout.forbid({key}, fmt::format("it needs `preset: {}`", kPresetNames[i]));
    }
  }
  if (chosen == nullptr) return LayoutSpec();
  layout.forbid({"payload"}, "the preset says where the payload is; remove this key");
  return chosen->read({layout, *preset, frame.shape,
                       static_cast<std::uint32_t>(frame.frame_bytes()), frame.dtype, big_endian});
}

std::optional<Guess> recognise_preset(const Samples& samples) {
  for (const PresetType& type : all_presets()) {
    if (auto guess = type.recognise(samples)) return guess;
  }
  return std::nullopt;
}

std::array<std::uint32_t, 2> read_pair(const Setting& pair, std::string_view meaning) {
  constexpr std::uint64_t kMax = 4096;
  if (pair.items().size() != 2) pair.refuse(fmt::format("it needs two numbers: {}", meaning));
  return {static_cast<std::uint32_t>(pair.items()[0].count(1, kMax)),
          static_cast<std::uint32_t>(pair.items()[1].count(1, kMax))};
}

}  // namespace headrace
