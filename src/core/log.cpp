#include "core/log.hpp"

#include <fmt/chrono.h>
#include <unistd.h>

#include <atomic>
#include <memory>
#include <mutex>

#include "core/stderr_queue.hpp"

namespace headrace::log {
namespace {

constexpr const char* kEraseLine = "\r\033[K";

std::atomic<Options> current_options;
std::atomic<bool> progress_showing{false};

std::string_view prefix_of(Level level) {
  switch (level) {
    case Level::debug:
      return "debug: ";
    case Level::warning:
      return "warning: ";
    case Level::error:
      return "error: ";
    default:
      return "";
  }
}

std::string with_timestamps(std::string_view text) {
  const auto time = std::chrono::system_clock::now();
  const std::string stamp =
      fmt::format("{:%FT%T}.{:03}Z ", fmt::gmtime(std::chrono::system_clock::to_time_t(time)),
                  time.time_since_epoch() / 1ms % 1000);
  std::string stamped = stamp;
  for (const char character : text) {
    stamped += character;
    if (character == '\n') stamped += stamp;
  }
  return stamped;
}

void emit(Level level, std::string_view text, bool overwritable) {
  const Options chosen = options();
  if (level < chosen.min_level) return;
  const bool erase = progress_showing.exchange(overwritable);
  queue_for_stderr(fmt::format("{}{}{}", erase ? kEraseLine : "",
                               chosen.timestamps ? with_timestamps(text) : std::string(text),
                               overwritable ? "" : "\n"),
                   overwritable);
}

}  // namespace

Options options() { return current_options; }
void configure(Options options) { current_options = options; }

std::string line_of(Level level, std::string_view message) {
  return fmt::format("{}{}", prefix_of(level), message);
}

Level level_of(std::string_view line) {
  for (const Level level : {Level::debug, Level::warning, Level::error}) {
    if (line.starts_with(prefix_of(level))) return level;
  }
  return line.starts_with(kUcxPrefix) ? Level::warning : Level::info;
}

void write(Level level, std::string_view text) { emit(level, text, false); }

void only_warnings(std::string_view line) {
  if (const Level level = level_of(line); level >= Level::warning) write(level, line);
}

void progress(std::string_view text) { emit(Level::info, text, on_terminal()); }
bool on_terminal() { return isatty(STDERR_FILENO) != 0; }

void end_progress() {
  if (progress_showing.exchange(false)) queue_for_stderr(kEraseLine, false);
  flush();
}

Logger::Logger(Log log) {
  if (!log) return;
  log_ = [log = std::move(log), mutex = std::make_shared<std::mutex>()](std::string_view line) {
    const std::scoped_lock lock(*mutex);
    log(line);
  };
}

void Logger::add(std::string_view line) const {
  const Level level = level_of(line);
  if (!log_ || level == Level::debug) return write(level, line);
  try {
    log_(line);
  } catch (const std::exception&) {  // A faulty callback must not stop the stream.
    write(level, line);
  }
}

void Throttle::add(std::string line, Time time) {
  if (paid_until_ + period_ > time + allowance_) {
    ++suppressed_;
    return;
  }
  paid_until_ = std::max(paid_until_, time) + period_;
  if (suppressed_ > 0) line += fmt::format(" ({} such lines were left out)", suppressed_);
  suppressed_ = 0;
  logger_.add(line);
}

}  // namespace headrace::log
