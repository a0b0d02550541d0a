#include "core/log.hpp"

#include <unistd.h>

#include <atomic>
#include <cstdio>
#include <string>

namespace headrace::log {
namespace {

std::atomic<bool> progress_showing{false};

void emit(std::string_view text, bool overwritable) {
  const bool erase = progress_showing.exchange(overwritable);
  const std::string whole =
      fmt::format("{}{}{}", erase ? "\r\033[K" : "", text, overwritable ? "" : "\n");
  std::fwrite(whole.data(), 1, whole.size(), stderr);
  std::fflush(stderr);
}

}  // namespace

void line(std::string_view text) { emit(text, false); }
void progress(std::string_view text) { emit(text, on_terminal()); }
bool on_terminal() { return isatty(STDERR_FILENO) != 0; }

void end_progress() {
  if (progress_showing.exchange(false)) std::fputs("\r\033[K", stderr);
}

}  // namespace headrace::log
