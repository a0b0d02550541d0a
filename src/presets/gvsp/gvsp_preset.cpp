// The keys of `preset: gvsp`.

#include "core/units.hpp"
#include "presets/gvsp/gvsp.hpp"
#include "presets/gvsp/recognise.hpp"
#include "presets/preset_table.hpp"

namespace headrace {
namespace {

LayoutSpec read_gvsp(const PresetRequest& request) {
  constexpr std::uint64_t kLastPart = 254;
  gvsp::Wanted wanted;
  if (const Setting* part = request.layout.find("part")) {
    request.layout.forbid(
        {"chunk_at"},
        "a multi-part block has no image among its chunks; remove this key or `part`");
    wanted.part = static_cast<std::uint8_t>(part->count(0, kLastPart));
  }
  if (const Setting* chunk_at = request.layout.find("chunk_at"))
    wanted.chunk_at = static_cast<std::uint32_t>(chunk_at->size(0, kGiB));
  const Setting* extended = request.layout.find("extended");
  return gvsp_layout(request.frame_bytes, extended != nullptr && extended->flag(), request.shape,
                     wanted);
}

}  // namespace

PresetType preset_types::gvsp() {
  return {{"extended", "part", "chunk_at"}, read_gvsp, gvsp::recognise};
}

}  // namespace headrace
