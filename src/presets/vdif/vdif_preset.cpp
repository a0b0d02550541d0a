#include "presets/preset_table.hpp"

namespace headrace {
namespace {

LayoutSpec read_vdif(const PresetRequest& request) { request.preset.refuse("it is not built yet"); }
std::optional<Guess> recognise_vdif(const Samples& /*samples*/) { return std::nullopt; }

}  // namespace

PresetType preset_types::vdif() { return {{}, read_vdif, recognise_vdif}; }

}  // namespace headrace
