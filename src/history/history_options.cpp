#include "core/units.hpp"
#include "core/usable_memory.hpp"
#include "history/history.hpp"

namespace headrace {

HistoryOptions HistoryOptions::read(const Setting& history) {
  HistoryOptions options;
  if (history.has_keys()) history.allow({"span", "memory"});
  const Setting& span = history.has_keys() ? history.require("span", "10s") : history;
  options.span = span.as(parse_duration);
  if (options.span < 1ms || options.span > 1h) span.refuse("write a time from 1ms to 1h");
  if (const Setting* memory = history.has_keys() ? history.find("memory") : nullptr) {
    const std::uint64_t bytes = memory->size(kMiB, std::uint64_t{1} << 50U);
    if (const std::size_t usable = usable_memory(); bytes >= usable) {
      memory->refuse(
          fmt::format("this process may use only {} in all; write less", format_size(usable)));
    }
    options.memory = bytes;
  }
  return options;
}

}  // namespace headrace
