#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "headrace/publisher.hpp"
#include "transport/publish/hub.hpp"

namespace headrace {

struct Slot::State {
  std::shared_ptr<Hub> hub;  // Keeps the pool alive.
  FramePool::Lease memory;
  std::size_t frames;
  std::uint64_t frame_bytes;
  std::vector<Part> parts;
  /// It is set if the time that the slot takes to fill is of interest to a ReuseChooser.
  std::optional<Reuse> reuse;
  Time borrowed;
};

/// Lays out a message's parts in one frame. Throws InputError if the message exceeds a limit.
struct MessageLayout {
  explicit MessageLayout(const std::vector<ArrayType>& types);

  std::vector<Part> parts;
  std::uint64_t bytes = 0;
};

}  // namespace headrace
