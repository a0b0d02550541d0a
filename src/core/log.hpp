// Lines on stderr. Each is one write, so that threads and processes do not interleave.
#pragma once

#include <fmt/format.h>

#include <string_view>
#include <utility>

namespace headrace::log {

void line(std::string_view text);

/// A line that the next one overwrites on a terminal, and a plain line elsewhere.
void progress(std::string_view text);
/// Clears that line, before something is printed on stdout.
void end_progress();
bool on_terminal();

template <typename... Args>
void info(fmt::format_string<Args...> format, Args&&... args) {
  line(fmt::format(format, std::forward<Args>(args)...));
}

template <typename... Args>
void warn(fmt::format_string<Args...> format, Args&&... args) {
  line("warning: " + fmt::format(format, std::forward<Args>(args)...));
}

}  // namespace headrace::log
