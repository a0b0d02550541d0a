#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "headrace/publisher.hpp"
#include "transport/publish/hub.hpp"
#include "transport/publish/identity/identity.hpp"

namespace headrace {

class Request;

struct Slot::State {
  static State& of(const Slot& slot) { return slot.held(); }

  std::shared_ptr<Hub> hub;  // Keeps the pool alive.
  FramePool::Lease memory;
  std::size_t frames;
  std::uint64_t frame_bytes;
  std::vector<Part> parts;
  /// It is set if the time that the slot takes to fill is of interest to a ReuseChooser.
  std::optional<Reuse> reuse;
  Time borrowed;
  std::vector<std::string> meta;
  std::shared_ptr<Request> request;
  /// The slot is sent only when this is done.
  std::optional<gpu::Event> filled;
  std::unique_ptr<Identity::State> identity;
  bool meta_given = false;
};

}  // namespace headrace
