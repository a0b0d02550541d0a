#pragma once

#include <memory>

#include "headrace/export.h"

namespace headrace {

/// A file descriptor with which an event loop waits for subscribers and publishers, instead of
/// blocking in their calls. Give it to their `wake`, and then repeat these steps:
///
/// 1. Call `clear`.
/// 2. Make your calls with a timeout of zero, until they have nothing more for you.
/// 3. Wait until `fd` is readable. That means only that a call may now succeed.
class HEADRACE_API Wakeup {
 public:
  struct HEADRACE_HIDDEN State;  // Opaque.

  /// Throws Error if the process has no descriptor left.
  Wakeup();

  /// The descriptor stays open for as long as any copy of this object lives.
  [[nodiscard]] int fd() const;
  void clear() const;

 private:
  std::shared_ptr<State> state_;
};

}  // namespace headrace
