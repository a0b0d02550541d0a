#include "cli/child.hpp"

#include <fcntl.h>
#include <sys/prctl.h>
#include <sys/wait.h>

#include <array>
#include <csignal>
#include <filesystem>

#include "core/fail.hpp"

namespace headrace::cli {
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

Child::Child(const std::vector<std::string>& arguments) {
  std::string program = std::filesystem::read_symlink("/proc/self/exe");
  std::vector<char*> argv{program.data()};
  for (const std::string& argument : arguments) argv.push_back(const_cast<char*>(argument.c_str()));
  argv.push_back(nullptr);
  const FileDescriptor out = make_pipe(stdout_);
  const FileDescriptor err = make_pipe(stderr_);
  pid_ = fork();
  if (pid_ < 0) fail("cannot start a process: {}", errno_text());
  if (pid_ > 0) return;
  // In a group of its own, so that Ctrl-C reaches only the parent, which stops them in order.
  setpgid(0, 0);
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  dup2(out.get(), STDOUT_FILENO);
  dup2(err.get(), STDERR_FILENO);
  execv(argv[0], argv.data());
  _exit(127);
}

Child::~Child() {
  if (status_) return;
  kill(pid_, SIGKILL);
  waitpid(pid_, nullptr, 0);
}

void Child::read(const std::function<void(const std::string&)>& on_message) {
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

void Child::interrupt() const {
  if (!status_) kill(pid_, SIGINT);
}

}  // namespace headrace::cli
