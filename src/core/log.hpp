// Messages for people. They go to stderr, or to a callback of the user's.
#pragma once

#include <fmt/format.h>

#include <string>
#include <string_view>
#include <utility>

#include "core/clock.hpp"
#include "headrace/delivery.hpp"

namespace headrace::log {

enum class Level : std::uint8_t { debug, info, warning, error };

/// How the whole process writes to stderr.
struct alignas(2) Options {
  Level min_level = Level::info;
  bool timestamps = false;
};
Options options();
void configure(Options options);

/// A line shows its level by a prefix such as "warning: ", which is how a user's callback and a
/// parent process learn it. An info line has none.
std::string line_of(Level level, std::string_view message);
/// UCX's warnings keep a prefix of their own.
inline constexpr std::string_view kUcxPrefix = "UCX: ";
Level level_of(std::string_view line);

/// Writes the text as it is, unless its level is too low. One write keeps threads and processes
/// from interleaving.
void write(Level level, std::string_view text);
/// A `Log` that passes only warnings and errors on to stderr.
void only_warnings(std::string_view line);

/// An info line that the next one overwrites on a terminal. Elsewhere it is a plain line.
void progress(std::string_view text);
/// Clears that line and waits for the others to be written, before a result goes to stdout.
void end_progress();
bool on_terminal();

/// Where the messages of one publisher, subscriber or relay go. Copies share the destination.
class Logger {
 public:
  /// Writes to stderr.
  Logger() = default;
  /// Calls `log` instead, if that is set: on one thread at a time, and never for debug lines.
  explicit Logger(Log log);

  template <typename... Args>
  void operator()(Level level, fmt::format_string<Args...> format, Args&&... args) const {
    add(line_of(level, fmt::format(format, std::forward<Args>(args)...)));
  }
  /// Takes a line that has its prefix already.
  void add(std::string_view line) const;

 private:
  Log log_;
};

template <typename... Args>
void debug(fmt::format_string<Args...> format, Args&&... args) {
  Logger()(Level::debug, format, std::forward<Args>(args)...);
}

template <typename... Args>
void info(fmt::format_string<Args...> format, Args&&... args) {
  Logger()(Level::info, format, std::forward<Args>(args)...);
}

template <typename... Args>
void warn(fmt::format_string<Args...> format, Args&&... args) {
  Logger()(Level::warning, format, std::forward<Args>(args)...);
}

/// For messages that peers can cause without end. It passes a burst, and then one each period.
class Throttle {
 public:
  Throttle(Logger logger, int burst, Duration period)
      : logger_(std::move(logger)), allowance_(burst * period), period_(period) {}

  template <typename... Args>
  void info(fmt::format_string<Args...> format, Args&&... args) {
    add(fmt::format(format, std::forward<Args>(args)...), now());
  }
  template <typename... Args>
  void warn(fmt::format_string<Args...> format, Args&&... args) {
    add(line_of(Level::warning, fmt::format(format, std::forward<Args>(args)...)), now());
  }
  void add(std::string line, Time time);

 private:
  Logger logger_;
  Duration allowance_;
  Duration period_;
  Time paid_until_;
  std::uint64_t suppressed_ = 0;
};

}  // namespace headrace::log
