#pragma once

#include <string>

#include "core/file_descriptor.hpp"

namespace headrace {

/// A Unix socket by whose name other processes on this machine can check that its owner exists. The
/// kernel closes it when the owner dies, but keeps it while the owner is merely stopped.
class LivenessSocket {
 public:
  LivenessSocket();

  [[nodiscard]] const std::string& name() const { return name_; }
  /// Also returns false for a socket on another machine or in another network namespace. Returns
  /// true if the check itself fails.
  static bool is_alive(const std::string& name);

  /// Makes every LivenessProbe fail from now on. Closing the socket does not, if a forked child has
  /// it too.
  void revoke();

 private:
  std::string name_;
  FileDescriptor socket_;
};

/// Checks one LivenessSocket again and again, with a single system call each time.
class LivenessProbe {
 public:
  /// Throws Error if the socket cannot be confirmed even now.
  explicit LivenessProbe(std::string name);

  /// Returns true only if the socket is certainly still open, and has not been revoked.
  [[nodiscard]] bool confirms() const;

 private:
  std::string name_;
  FileDescriptor socket_;
};

}  // namespace headrace
