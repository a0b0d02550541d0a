#pragma once

#include "core/file_descriptor.hpp"

namespace headrace::ucx {

/// Keeps UCX's background thread running. UCX aborts the process if that thread cannot start. Left
/// alone, it starts the thread for its first event handler and stops it with its last, so at
/// moments when others, such as the CUDA driver, may just have taken the last room for a thread.
class AsyncThread {
 public:
  /// Throws if the thread is not running and cannot start.
  AsyncThread();
  AsyncThread(AsyncThread&&) = delete;
  ~AsyncThread();

 private:
  FileDescriptor event_;  ///< It is never signalled.
};

}  // namespace headrace::ucx
