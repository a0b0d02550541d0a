#pragma once

#include <utility>

namespace headrace {

/// Calls a function when its scope ends, by return or by exception.
template <typename Function>
class AtExit {
 public:
  explicit AtExit(Function function) : function_(std::move(function)) {}
  AtExit(AtExit&&) = delete;
  // NOLINTNEXTLINE(bugprone-exception-escape): a cleanup that fails has to end the program.
  ~AtExit() { function_(); }

 private:
  Function function_;
};

}  // namespace headrace
