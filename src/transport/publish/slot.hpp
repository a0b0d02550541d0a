#pragma once

#include <memory>
#include <vector>

#include "headrace/publisher.hpp"
#include "transport/publish/hub.hpp"

namespace headrace {

struct Slot::State {
  std::shared_ptr<Hub> hub;  // Keeps the pool.
  FramePool::Lease memory;
  std::size_t frames;
  std::uint64_t frame_bytes;
  std::vector<Part> parts;
};

/// Lays a message's parts out in one frame. Throws InputError for what no message may be.
struct MessageLayout {
  explicit MessageLayout(const std::vector<ArrayType>& types);

  std::vector<Part> parts;
  std::uint64_t bytes = 0;
};

}  // namespace headrace
