#include "source/source_table.hpp"

#include <fmt/ranges.h>

#include <algorithm>
#include <array>

#include "core/names.hpp"

namespace headrace {

SourceType find_source_type(const Setting& source) {
#define HEADRACE_NAME(name) std::string_view(#name),
#define HEADRACE_TYPE(name) source_types::name(),
  const std::array names{HEADRACE_SOURCE_TYPES(HEADRACE_NAME)};
  const std::array types{HEADRACE_SOURCE_TYPES(HEADRACE_TYPE)};
#undef HEADRACE_NAME
#undef HEADRACE_TYPE

  // A misspelt key is refused first, so that its message can suggest the right one.
  std::vector<std::string_view> keys = all_keys({"type"}, types);
  keys.emplace_back("ring");
  source.allow(keys);
  const std::size_t index =
      source.require("type", "udp").as([&](std::string_view text) { return choose(text, names); });
  const SourceType& type = types.at(index);
  for (const Setting& entry : source.entries()) {
    const std::string& key = entry.key();
    if (key == "type" || key == "ring" || std::ranges::count(type.keys, key) > 0) continue;
    const auto hint = type.hints.find(key);
    entry.refuse(fmt::format("a source of type {} has no such key; remove it ({})", names.at(index),
                             hint != type.hints.end()
                                 ? std::string(hint->second)
                                 : fmt::format("it has: {}, ring", fmt::join(type.keys, ", "))));
  }
  return type;
}

}  // namespace headrace
