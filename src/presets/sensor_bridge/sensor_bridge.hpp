#pragma once

#include "layout/layout.hpp"

namespace headrace {

/// The RoCEv2 data plane of NVIDIA's Holoscan Sensor Bridge.
LayoutSpec sensor_bridge_layout(std::uint32_t frame_bytes);

}  // namespace headrace
