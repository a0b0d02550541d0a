#include "tools/cli/support.hpp"

#include <sys/eventfd.h>
#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <cstdio>
#include <ctime>
#include <fstream>
#include <utility>

#include "core/headroom.hpp"
#include "core/log.hpp"
#include "discovery/give_up.hpp"
#include "transport/ucx/log.hpp"

namespace headrace::cli {
namespace {

std::atomic<bool> stop_requested{false};
static_assert(std::atomic<bool>::is_always_lock_free, "a signal handler sets it");

std::atomic<pid_t> stopping_process{0};

void request_stop(int number) {
  // A Python stage may fork, and its children must still end when they are told to.
  if (getpid() != stopping_process) _exit(128 + number);
  // A second signal forces an exit only after this long. A parent may forward the first signal
  // again, and consumers need time to finish.
  constexpr std::time_t kGraceSeconds = 10;
  static std::atomic<std::time_t> first{0};
  timespec time{};
  clock_gettime(CLOCK_MONOTONIC, &time);
  if (first == 0) first = time.tv_sec;
  stop_requested = true;
  if (time.tv_sec - first >= kGraceSeconds) _exit(128 + number);
}

/// Each connection uses about ten file descriptors, and the usual soft limit is only 1,024.
void raise_descriptor_limit() {
  rlimit limit{};
  if (getrlimit(RLIMIT_NOFILE, &limit) != 0) return;
  limit.rlim_cur = std::max(limit.rlim_cur, std::min<rlim_t>(limit.rlim_max, 65536));
  setrlimit(RLIMIT_NOFILE, &limit);
}

}  // namespace

void prepare_process(const LogArguments& arguments) {
  if (arguments.verbose && arguments.quiet)
    reject("--verbose and --quiet exclude each other; give one of them");
  log::configure({arguments.verbose ? log::Level::debug
                  : arguments.quiet ? log::Level::warning
                                    : log::Level::info,
                  arguments.timestamps});
  ucx::log_to_stderr();
  log::debug("headrace {} with UCX {} from {}", HEADRACE_VERSION, ucx::version(),
             ucx::library().string());
  raise_descriptor_limit();
}

int exit_status_of(const std::function<Exit()>& command) {
  try {
    return static_cast<int>(command());
  } catch (const Stopped& stopped) {
    log::info("{}", stopped.what());
    return static_cast<int>(Exit::done);
  } catch (const std::exception& error) {
    log::Logger()(log::Level::error, "{}", message_of(error));
    const bool bad_input = dynamic_cast<const InputError*>(&error) != nullptr;
    return static_cast<int>(bad_input ? Exit::bad_input : Exit::failed);
  }
}

const std::atomic<bool>& stop_on_signals() {
  stopping_process = getpid();
  struct sigaction action{};
  action.sa_handler = request_stop;
  action.sa_flags = SA_RESTART;
  sigaction(SIGINT, &action, nullptr);
  sigaction(SIGTERM, &action, nullptr);
  // SIGHUP stays ignored under nohup, and stays with UCX if UCX_DEBUG_SIGNO has asked for that.
  if (struct sigaction before{};
      sigaction(SIGHUP, nullptr, &before) == 0 && before.sa_handler == SIG_DFL) {
    sigaction(SIGHUP, &action, nullptr);
  }
  // A closed pipe or a file size limit should be an error that is reported, not a silent death.
  std::signal(SIGPIPE, SIG_IGN);
  std::signal(SIGXFSZ, SIG_IGN);
  return stop_requested;
}

std::optional<SaveOptions> checked(const SaveArguments& save) {
  if (save.file.empty()) return std::nullopt;
  SaveOptions options{save.file, save.force};
  options.check();
  return options;
}

void check_distinct(std::string_view option, const std::filesystem::path& path,
                    const std::vector<std::filesystem::path>& others) {
  namespace fs = std::filesystem;
  std::error_code ignored;
  const auto resolved = [&](const fs::path& file) {
    return fs::weakly_canonical(fs::absolute(file, ignored), ignored);
  };
  for (const fs::path& other : others) {
    if (path.empty() || other.empty()) continue;
    if (fs::equivalent(path, other, ignored) || resolved(path) == resolved(other)) {
      reject("{} would overwrite {}, which this command also uses; choose another name", option,
             other.string());
    }
  }
}

ReportFile::ReportFile(std::string path, const std::vector<std::filesystem::path>& others)
    : path_(std::move(path)) {
  check_distinct("--report", path_, others);
  if (names_recording(path_))
    reject(
        "--report: {} is a name for --save, as it has a recording's extension; end the report's "
        "name in .json",
        path_);
  if (path_.empty()) return;
  check_writable(path_);
  spare_ = FileDescriptor(eventfd(0, EFD_CLOEXEC));
}

void ReportFile::write(std::string_view json) const {
  if (path_.empty()) return;
  spare_ = {};
  std::ofstream file(path_);
  file << json << std::flush;
  if (!file) fail("cannot write the report {}: {}", path_, errno_text());
}

void print(std::string_view text) {
  std::fwrite(text.data(), 1, text.size(), stdout);
  std::fflush(stdout);
}

}  // namespace headrace::cli
