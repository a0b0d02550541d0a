#pragma once

#include <sys/types.h>

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "core/file_descriptor.hpp"

namespace headrace::cli {

/// This program again, as a process that ends when its parent does.
class Child {
 public:
  explicit Child(const std::vector<std::string>& arguments);
  Child(Child&&) = delete;
  ~Child();

  /// Takes what it has written, without waiting, and passes on each whole line of its stderr.
  void read(const std::function<void(const std::string&)>& on_message);
  /// Its exit status, once `read` has seen it end.
  [[nodiscard]] std::optional<int> status() const { return status_; }
  [[nodiscard]] const std::string& output() const { return output_; }
  void interrupt() const;

 private:
  pid_t pid_ = 0;
  FileDescriptor stdout_;
  FileDescriptor stderr_;
  std::string output_;
  std::string messages_;
  std::optional<int> status_;
};

}  // namespace headrace::cli
