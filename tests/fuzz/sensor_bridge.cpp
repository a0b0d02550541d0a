// A Sensor Bridge's packets, which the parser follows from one to the next.
#include "presets/sensor_bridge/sensor_bridge.hpp"

#include "traffic.hpp"

void headrace::fuzz::feed(Bytes input) {
  static const std::array writers{HeaderWriter(Layout(sensor_bridge_layout(3000), 3000), 384),
                                  HeaderWriter(Layout(sensor_bridge_layout(256), 256), 0)};
  FuzzedDataProvider choose = choices_from(input);
  play(writers[choose.ConsumeBool() ? 1 : 0], choose);
}
