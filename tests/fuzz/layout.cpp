// A pipeline file's YAML and its layout, and after a zero byte, packets of that layout.
#include "config/layout_config.hpp"
#include "traffic.hpp"

void headrace::fuzz::feed(Bytes input) {
  const std::string text(
      reinterpret_cast<const char*>(input.data()),
      static_cast<std::size_t>(std::ranges::find(input, std::byte{}) - input.begin()));
  const StreamInfo frame{.dtype = DType::uint8, .shape = {16, 1536}};
  const Setting root = Setting::parse(text, "input");
  const HeaderWriter writer(*read_layout(root.require("layout", ""), frame), 0);
  FuzzedDataProvider choose = choices_from(input.subspan(text.size()));
  play(writer, choose);
}
