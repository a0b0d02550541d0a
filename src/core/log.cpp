#include "core/log.hpp"

#include <unistd.h>

#include <atomic>
#include <memory>
#include <mutex>
#include <string>

#include "core/stderr_queue.hpp"

namespace headrace::log {
namespace {

std::atomic<bool> progress_showing{false};
std::atomic<int> silences{0};

void emit(std::string_view text, bool overwritable) {
  if (silences > 0) return;
  const bool erase = progress_showing.exchange(overwritable);
  queue_for_stderr(fmt::format("{}{}{}", erase ? "\r\033[K" : "", text, overwritable ? "" : "\n"),
                   overwritable);
}

}  // namespace

void line(std::string_view text) { emit(text, false); }
void progress(std::string_view text) { emit(text, on_terminal()); }
bool on_terminal() { return isatty(STDERR_FILENO) != 0; }

void end_progress() {
  if (progress_showing.exchange(false)) queue_for_stderr("\r\033[K", false);
  flush();
}

Silence::Silence() { ++silences; }
Silence::~Silence() { --silences; }

Log or_stderr(Log log) {
  if (!log) return line;
  return [log = std::move(log), mutex = std::make_shared<std::mutex>()](std::string_view text) {
    const std::scoped_lock lock(*mutex);
    try {
      log(text);
    } catch (const std::exception&) {  // The stream matters more than the line.
      line(text);
    }
  };
}

void Throttle::pass(std::string text, Time time) {
  if (paid_off_ + period_ > time + allowance_) {
    ++held_back_;
    return;
  }
  paid_off_ = std::max(paid_off_, time) + period_;
  if (held_back_ > 0) text += fmt::format(" ({} such lines were left out)", held_back_);
  held_back_ = 0;
  log_(text);
}

}  // namespace headrace::log
