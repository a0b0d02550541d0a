#include "machine/child.hpp"

#include <fcntl.h>
#include <sys/prctl.h>
#include <sys/wait.h>

#include <algorithm>
#include <array>
#include <csignal>
#include <cstring>
#include <sstream>
#include <thread>

#include "core/fail.hpp"

namespace headrace {
namespace {

/// Returns the writing end.
FileDescriptor make_pipe(FileDescriptor& reading) {
  std::array<int, 2> ends{};
  if (pipe2(ends.data(), O_CLOEXEC) != 0) fail("cannot make a pipe: {}", errno_text());
  reading = FileDescriptor(ends[0]);
  fcntl(ends[0], F_SETFL, O_NONBLOCK);
  return FileDescriptor(ends[1]);
}

void append_available(const FileDescriptor& pipe, std::string& text) {
  std::array<char, 4096> chunk{};
  for (ssize_t size = 0; (size = ::read(pipe.get(), chunk.data(), chunk.size())) > 0;) {
    text.append(chunk.data(), static_cast<std::size_t>(size));
  }
}

}  // namespace

std::filesystem::path own_program() { return std::filesystem::read_symlink("/proc/self/exe"); }

std::optional<std::filesystem::path> find_program(const std::string& name) {
  const char* const path = secure_getenv("PATH");
  std::istringstream folders(path != nullptr ? path : "");
  for (std::string folder; std::getline(folders, folder, ':');) {
    std::filesystem::path program = std::filesystem::path(folder) / name;
    if (access(program.c_str(), X_OK) == 0) return program;
  }
  return std::nullopt;
}

Child::Child(const std::filesystem::path& program, const std::vector<std::string>& arguments,
             const std::vector<std::string>& variables) {
  std::vector<const char*> environment(variables.size());
  std::ranges::transform(variables, environment.begin(), &std::string::c_str);
  for (char** own = environ; *own != nullptr; ++own) {
    const std::string_view name(*own, std::strcspn(*own, "=") + 1);
    if (std::ranges::none_of(variables, [&](const auto& given) { return given.starts_with(name); }))
      environment.push_back(*own);
  }
  environment.push_back(nullptr);
  std::vector<char*> argv{const_cast<char*>(program.c_str())};
  for (const std::string& argument : arguments) argv.push_back(const_cast<char*>(argument.c_str()));
  argv.push_back(nullptr);
  const FileDescriptor out = make_pipe(stdout_);
  const FileDescriptor err = make_pipe(stderr_);
  pid_ = fork();
  if (pid_ < 0) fail("cannot start a process: {}", errno_text());
  if (pid_ > 0) return;
  // The child gets its own process group, so that Ctrl-C reaches only the parent, which then stops
  // its children in order.
  setpgid(0, 0);
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  dup2(out.get(), STDOUT_FILENO);
  dup2(err.get(), STDERR_FILENO);
  execve(argv[0], argv.data(), const_cast<char**>(environment.data()));
  _exit(127);
}

Child::~Child() {
  if (status_) return;
  kill(pid_, SIGKILL);
  waitpid(pid_, nullptr, 0);
}

void Child::read(const OnMessage& on_message) {
  if (int status = 0; !status_ && waitpid(pid_, &status, WNOHANG) == pid_) {
    status_ = WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status);
  }
  append_available(stdout_, output_);
  append_available(stderr_, messages_);
  for (std::size_t end = 0; (end = messages_.find('\n')) != std::string::npos;
       messages_.erase(0, end + 1)) {
    on_message(messages_.substr(0, end));
  }
}

bool Child::wait(Duration timeout, const OnMessage& on_message) {
  const Time deadline = deadline_after(timeout);
  for (read(on_message); !status_ && now() < deadline; read(on_message))
    std::this_thread::sleep_for(5ms);
  return status_.has_value();
}

Duration Child::cpu_time() const {
  clockid_t clock = 0;
  timespec used{};
  if (clock_getcpuclockid(pid_, &clock) == 0) clock_gettime(clock, &used);
  return used.tv_sec * 1s + Duration(used.tv_nsec);
}

void Child::interrupt() const {
  if (!status_) kill(pid_, SIGINT);
}

}  // namespace headrace
