#pragma once

#include <memory>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "headrace/publisher.hpp"
#include "python/views.hpp"

namespace headrace::python {

/// One text for all of a slot's frames, or one for each.
using Meta = std::variant<std::string, std::vector<std::string>>;
void set_meta(Slot& slot, const Meta& meta);

/// A borrowed slot. Every Python array that views it keeps it alive, and with it a lease of its own
/// on the memory, so that a view which outlives the slot can never reach another message.
class HeldSlot {
 public:
  HeldSlot(Slot slot, MemoryKind memory, int gpu);
  HeldSlot(HeldSlot&&) = default;
  ~HeldSlot();

  [[nodiscard]] Viewed viewed() const { return viewed_; }
  /// Throws Error if the slot has been published or discarded.
  Slot& slot();
  /// Gives the slot up for publishing. It will be sent when the GPU's queued work has finished.
  Slot take();
  void discard() { slot_.reset(); }

 private:
  std::optional<Slot> slot_;
  Viewed viewed_;
  std::shared_ptr<const void> lease_;
  bool published_ = false;
};

}  // namespace headrace::python
