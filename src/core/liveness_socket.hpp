#pragma once

#include <string>

#include "core/file_descriptor.hpp"

namespace headrace {

/// A sign of life that other processes on this machine can check by its name. The kernel puts it
/// out when its owner dies, and leaves it lit while the owner is merely stopped.
class LivenessSocket {
 public:
  LivenessSocket();

  [[nodiscard]] const std::string& name() const { return name_; }
  /// False also from another machine or network namespace. True where it cannot be told.
  static bool is_alive(const std::string& name);

 private:
  std::string name_;
  FileDescriptor socket_;
};

}  // namespace headrace
