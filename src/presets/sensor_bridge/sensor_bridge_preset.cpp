#include "presets/preset_table.hpp"

namespace headrace {
namespace {

LayoutSpec read_sensor_bridge(const PresetRequest& request) { request.preset.refuse("it is not built yet"); }
std::optional<Guess> recognise_sensor_bridge(const Samples& /*samples*/) { return std::nullopt; }

}  // namespace

PresetType preset_types::sensor_bridge() { return {{}, read_sensor_bridge, recognise_sensor_bridge}; }

}  // namespace headrace
