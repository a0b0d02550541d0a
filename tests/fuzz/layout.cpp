// A pipeline file's YAML and its layout, and then packets of whatever layout it accepts.
#include "pipeline/layout_config.hpp"
#include "traffic.hpp"

void headrace::fuzz::feed(Bytes input) {
  const std::string text(reinterpret_cast<const char*>(input.data()), input.size());
  const StreamInfo frame{.dtype = DType::uint8, .shape = {16, 1536}};
  const Setting root = Setting::parse(text, "input");
  const HeaderWriter writer(*read_layout(root.require("layout", ""), frame), 0);
  FuzzedDataProvider choose = choices_from(input);
  play(writer, choose);
}
