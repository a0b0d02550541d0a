#pragma once

#include <cstdint>
#include <future>
#include <vector>

#include "transport/ucx/ucx.hpp"

namespace headrace {

/// One frame's bytes in the producer's own buffers.
struct UserBuffers {
  struct Segment {
    std::uint64_t offset;  ///< From the start of the frame.
    Bytes bytes;
    ucx::Registration registration;
  };

  UserBuffers() = default;
  UserBuffers(UserBuffers&&) = delete;
  ~UserBuffers() {
    // The registrations go first, since the producer may free the memory as soon as it is notified.
    segments.clear();
    returned.set_value();
  }

  std::vector<Segment> segments;
  std::promise<void> returned;
};

}  // namespace headrace
