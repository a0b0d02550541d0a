// Lines on stderr. Each is one write, so that threads and processes do not interleave.
#pragma once

#include <fmt/format.h>

#include <string_view>
#include <utility>

#include "core/clock.hpp"
#include "headrace/delivery.hpp"

namespace headrace::log {

void line(std::string_view text);
inline void only_warnings(std::string_view text) {
  if (text.starts_with("warning")) line(text);
}

/// A line that the next one overwrites on a terminal, and a plain line elsewhere.
void progress(std::string_view text);
/// Clears that line and waits for the others, before something is printed on stdout.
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

/// No line is written while one lives.
class Silence {
 public:
  Silence();
  Silence(Silence&&) = delete;
  ~Silence();
};

/// The user's log, called by one thread at a time; or `line` if it is unset.
Log or_stderr(Log log);

/// For lines that others can cause without end: it passes a burst, and then one each period.
class Throttle {
 public:
  Throttle(Log log, int burst, Duration period)
      : log_(std::move(log)), allowance_(burst * period), period_(period) {}

  template <typename... Args>
  void operator()(fmt::format_string<Args...> format, Args&&... args) {
    pass(fmt::format(format, std::forward<Args>(args)...), now());
  }
  void pass(std::string text, Time time);

 private:
  Log log_;
  Duration allowance_;
  Duration period_;
  Time paid_off_;
  std::uint64_t held_back_ = 0;
};

}  // namespace headrace::log
