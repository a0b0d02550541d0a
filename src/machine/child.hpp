#pragma once

#include <sys/types.h>

#include <filesystem>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "core/clock.hpp"
#include "core/file_descriptor.hpp"

namespace headrace {

std::filesystem::path own_program();
/// Looks for a program on the PATH.
std::optional<std::filesystem::path> find_program(const std::string& name);

/// A child process, which is killed when this object is destroyed or the thread that made it ends.
class Child {
 public:
  using OnMessage = std::function<void(const std::string&)>;

  /// `variables` are `NAME=value`, and override those of this process.
  Child(const std::filesystem::path& program, const std::vector<std::string>& arguments,
        const std::vector<std::string>& variables = {});
  Child(Child&&) = delete;
  ~Child();

  /// Reads the child's output without waiting, and passes on each whole line of its stderr.
  void read(const OnMessage& on_message);
  /// Reads until the child has ended. Returns false if `timeout` passes first.
  bool wait(Duration timeout, const OnMessage& on_message);
  /// Its exit status, once `read` has seen it end.
  [[nodiscard]] std::optional<int> status() const { return status_; }
  [[nodiscard]] const std::string& output() const { return output_; }
  /// The CPU time used so far. It is available only while the child runs.
  [[nodiscard]] Duration cpu_time() const;
  void interrupt() const;

 private:
  pid_t pid_ = 0;
  FileDescriptor stdout_;
  FileDescriptor stderr_;
  std::string output_;
  std::string messages_;
  std::optional<int> status_;
};

}  // namespace headrace
