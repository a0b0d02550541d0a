#include "presets/guess.hpp"

#include <fmt/ranges.h>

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

std::string Guess::yaml() const {
  return yaml_section("frame", {{fmt::format("shape: [{}]", fmt::join(shape, ", ")), shape_comment},
                                {fmt::format("dtype: {}", name_of(dtype)), dtype_comment}}) +
         yaml_section("layout", layout);
}

}  // namespace headrace
