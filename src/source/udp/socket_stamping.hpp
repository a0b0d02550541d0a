#pragma once

#include "core/file_descriptor.hpp"

namespace headrace {

/// Keeps the kernel stamping datagrams as they arrive, until it is released.
///
/// Linux stamps packets only while some socket asks for it, and starts a moment after the first one
/// has asked. Until then SO_TIMESTAMPNS gives the time of the read, with no sign that it does. The
/// constructor waits for that moment, so that a socket which is opened later has no such stamps.
class SocketStamping {
 public:
  SocketStamping();

  /// Call it once another socket asks for stamps.
  void release() { socket_ = {}; }
  /// False on a kernel that gives no times of arrival, as some sandboxes do.
  [[nodiscard]] bool works() const { return works_; }

 private:
  FileDescriptor socket_;
  bool works_ = false;
};

}  // namespace headrace
