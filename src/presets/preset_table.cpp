#include "presets/preset_table.hpp"

#include <algorithm>
#include <array>

#include "core/names.hpp"
#include "presets/presets.hpp"

namespace headrace {
namespace {

std::array<std::uint32_t, 2> read_pair(const Setting& pair, std::string_view meaning) {
  constexpr std::uint64_t kMax = 4096;
  if (pair.items().size() != 2) pair.refuse(fmt::format("it needs two numbers: {}", meaning));
  return {static_cast<std::uint32_t>(pair.items()[0].count(1, kMax)),
          static_cast<std::uint32_t>(pair.items()[1].count(1, kMax))};
}

SlsOptions read_sls(const Setting& layout) {
  SlsOptions options;
  if (const Setting* parts = layout.find("parts")) {
    const auto [rows, columns] = read_pair(*parts, "[rows, columns]");
    options = {rows, columns};
  }
  if (const Setting* first = layout.find("first_packet"))
    options.first_packet = static_cast<std::uint32_t>(first->count(0, UINT32_MAX));
  return options;
}

std::vector<std::uint32_t> read_streams(const Setting& layout) {
  std::vector<std::uint32_t> streams;
  const Setting* listed = layout.find("streams");
  if (listed == nullptr) return streams;
  for (const Setting& item : listed->items()) {
    const auto id = static_cast<std::uint32_t>(item.count(0, UINT32_MAX));
    if (std::ranges::count(streams, id) > 0) item.refuse("it is listed twice");
    streams.push_back(id);
  }
  return streams;
}

void refuse_others_keys(const Setting& layout, std::string_view preset) {
  constexpr std::array<std::array<std::string_view, 2>, 6> kOwners{{{"parts", "sls"},
                                                                    {"first_packet", "sls"},
                                                                    {"extended", "gvsp"},
                                                                    {"item", "spead"},
                                                                    {"streams", "vita49"},
                                                                    {"pgroup", "rfc4175"}}};
  for (const auto& [key, owner] : kOwners) {
    if (owner != preset) layout.forbid({key}, fmt::format("it needs `preset: {}`", owner));
  }
}

}  // namespace

LayoutSpec read_preset(const Setting& layout, const StreamInfo& frame) {
  const Setting* preset = layout.find("preset");
  if (preset == nullptr) {
    refuse_others_keys(layout, "");
    return LayoutSpec();
  }
  static_cast<void>(preset->choice({"dqri", "sls", "gvsp", "spead", "vita49", "rfc4175"}));
  const std::string name = lower_case(preset->text());
  refuse_others_keys(layout, name);
  layout.forbid({"payload"}, "the preset says where the payload is; remove this key");
  const auto bytes = static_cast<std::uint32_t>(frame.frame_bytes());
  if (name == "sls") {
    const SlsOptions options = read_sls(layout);
    return preset->with_location([&] { return sls_layout(bytes, options); });
  }
  if (name == "gvsp") {
    const Setting* extended = layout.find("extended");
    return gvsp_layout(bytes, extended != nullptr && extended->flag());
  }
  if (name == "spead") {
    const Setting* item = layout.find("item");
    return spead_layout(bytes,
                        item != nullptr ? std::optional(item->count(7, 0x7fffff)) : std::nullopt);
  }
  if (name == "vita49") {
    const std::vector<std::uint32_t> streams = read_streams(layout);
    return preset->with_location([&] { return vita49_layout(bytes, streams); });
  }
  if (name == "rfc4175") {
    const Setting& pgroup = layout.require("pgroup", "[3, 1]");
    const auto group = read_pair(pgroup, "[bytes, pixels], such as [3, 1] for 8-bit RGB");
    const auto lines = static_cast<std::uint32_t>(frame.shape.front());
    return pgroup.with_location([&] { return rfc4175_layout(bytes, lines, {group[0], group[1]}); });
  }
  return preset->with_location([&] { return dqri_layout(bytes); });
}

}  // namespace headrace
