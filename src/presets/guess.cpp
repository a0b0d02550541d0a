#include "presets/guess.hpp"

#include <fmt/ranges.h>

#include <algorithm>

namespace headrace {

std::string yaml_section(std::string_view name, const std::vector<YamlLine>& lines) {
  std::string text = fmt::format("{}:\n", name);
  for (const auto& [line, comment] : lines)
    text += comment.empty() ? fmt::format("  {}\n", line)
                            : fmt::format("  {:<38} # {}\n", line, comment);
  return text;
}

Guess Guess::of_preset(const std::string& preset, std::string summary,
                       std::vector<std::size_t> shape) {
  Guess guess{preset, std::move(summary), std::move(shape)};
  guess.layout.push_back({"preset: " + preset, ""});
  return guess;
}

void Guess::set_step(std::uint64_t step) {
  std::erase_if(layout, [](const YamlLine& line) { return line.text.starts_with("frame_step:"); });
  if (step == 0) {
    layout.push_back({"frame_step: any",
                      "Guess: the ids rise unevenly, so a wholly lost frame cannot be detected."});
  } else if (step > 1) {
    layout.push_back({fmt::format("frame_step: {}", step), "Guess: the step in the capture."});
  }
}

bool Guess::has_frame_id() const {
  return std::ranges::any_of(
      layout, [](const YamlLine& line) { return line.text.starts_with("frame_id:"); });
}

std::string Guess::yaml() const {
  std::vector<YamlLine> frame{{fmt::format("shape: [{}]", fmt::join(shape, ", ")), shape_comment},
                              {fmt::format("dtype: {}", name_of(dtype)), dtype_comment}};
  if (big_endian) frame.push_back({"byte_order: big", ""});
  std::string text = yaml_section("frame", frame) + yaml_section("layout", layout);
  if (window != 0) {
    text += yaml_section("assemble", {{fmt::format("window: {}", window),
                                       "Guess: enough for the reordering in the capture."}});
  }
  return stages.empty() ? text : text + yaml_section("stages", stages);
}

}  // namespace headrace
