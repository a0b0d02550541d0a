#include "presets/guess.hpp"

#include <fmt/ranges.h>

namespace headrace::inspect {

std::string section(std::string_view name, const std::vector<Line>& lines) {
  std::string text = fmt::format("{}:\n", name);
  for (const auto& [line, comment] : lines)
    text += comment.empty() ? fmt::format("  {}\n", line)
                            : fmt::format("  {:<38} # {}\n", line, comment);
  return text;
}

std::string Guess::yaml() const {
  return section("frame", {{fmt::format("shape: [{}]", fmt::join(shape, ", ")), shape_comment},
                           {fmt::format("dtype: {}", name_of(dtype)), dtype_comment}}) +
         section("layout", layout);
}

}  // namespace headrace::inspect
