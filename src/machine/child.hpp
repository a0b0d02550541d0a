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
/// On the PATH.
std::optional<std::filesystem::path> find_program(const std::string& name);

/// A process that ends when the thread that made it does.
class Child {
 public:
  using OnMessage = std::function<void(const std::string&)>;

  /// `variables` are `NAME=value`, and go before those of this process.
  Child(const std::filesystem::path& program, const std::vector<std::string>& arguments,
        const std::vector<std::string>& variables = {});
  Child(Child&&) = delete;
  ~Child();

  /// Takes what it has written, without waiting, and passes on each whole line of its stderr.
  void read(const OnMessage& on_message);
  /// Reads until it has ended. False if `timeout` passes first.
  bool wait(Duration timeout, const OnMessage& on_message);
  /// Its exit status, once `read` has seen it end.
  [[nodiscard]] std::optional<int> status() const { return status_; }
  [[nodiscard]] const std::string& output() const { return output_; }
  /// While it runs.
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
