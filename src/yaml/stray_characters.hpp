#pragma once

#include <array>
#include <string_view>
#include <utility>

namespace headrace {

/// Returns a hint to append to an error, if the text has characters that come with pasting from a
/// web page or a word processor, which are hard to see. Otherwise the hint is empty.
inline std::string_view hint_at_stray_characters(std::string_view text) {
  constexpr std::array<std::pair<std::string_view, std::string_view>, 6> kHints{{
      {"```", "; remove the ``` lines"},
      {"\u00a0", "; replace the no-break spaces with plain ones"},
      {"\u2013", "; replace the typographic dash with -"},
      {"\u2212", "; replace the typographic minus with -"},
      {"\u2018", "; replace the curly quotes with plain ones"},
      {"\u201c", "; replace the curly quotes with plain ones"},
  }};
  for (const auto& [stray, hint] : kHints) {
    if (text.find(stray) != std::string_view::npos) return hint;
  }
  return "";
}

}  // namespace headrace
