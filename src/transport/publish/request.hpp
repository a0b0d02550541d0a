#pragma once

#include <future>
#include <string_view>

#include "core/fail.hpp"
#include "headrace/subscriber.hpp"

namespace headrace {

/// The promise of a reply to one slot. Whatever could still lead to a reply shares this object, so
/// the promise fails as soon as there can be none.
class Request {
 public:
  Request() = default;
  Request(Request&&) = delete;
  ~Request() {
    if (answered_) return;
    promise_.set_exception(
        std::make_exception_ptr(Error(fmt::format("the request got no reply, as {}", why_none_))));
  }

  std::future<Batch> future() { return promise_.get_future(); }
  /// The first reply counts, and any others are dropped.
  void answer(Batch reply) {
    if (!std::exchange(answered_, true)) promise_.set_value(std::move(reply));
  }
  /// Says why there is no reply, in case none comes. The text must be a literal.
  void explain(std::string_view why_none) { why_none_ = why_none; }

 private:
  std::promise<Batch> promise_;
  bool answered_ = false;
  std::string_view why_none_ = "no consumer took it; wait for one, or see the publisher's report";
};

}  // namespace headrace
