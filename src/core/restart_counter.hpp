#pragma once

#include <cstdint>
#include <optional>

#include "headrace/types.hpp"

namespace headrace {

/// Counts the restarts of a stream whose relay may be replaced, and then counts its own afresh.
/// Replacing it is a restart only if the ids or its count go back.
class RestartCounter {
 public:
  /// Gives the next frame its count. Returns how far its id is above the one before, or 0 if it
  /// begins a run.
  std::uint64_t follow(FrameInfo& frame) {
    std::uint64_t rise = 0;
    if (!last_id_ || frame.restarts > theirs_) {
      ours_ += frame.restarts - theirs_;
    } else if (frame.restarts < theirs_ || frame.id <= *last_id_) {
      ++ours_;
    } else {
      rise = frame.id - *last_id_;
    }
    last_id_ = frame.id;
    theirs_ = frame.restarts;
    frame.restarts = static_cast<std::uint32_t>(ours_);
    return rise;
  }
  [[nodiscard]] bool overflowed() const { return ours_ > UINT32_MAX; }

 private:
  std::optional<std::uint64_t> last_id_;
  std::uint32_t theirs_ = 0;
  std::uint64_t ours_ = 0;
};

}  // namespace headrace
