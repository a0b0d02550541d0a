#pragma once

#include <cstdint>

#include "core/clock.hpp"
#include "core/ledger.hpp"
#include "core/stream_event.hpp"
#include "memory/frame_pool.hpp"

namespace headrace {

/// A destination for finished batches. Each outlet works on its own thread, so `publish` never
/// blocks.
class Outlet {
 public:
  virtual ~Outlet() = default;

  virtual void publish(SharedBatch batch) = 0;
  /// Takes an event, in order with the batches.
  virtual void announce(const SharedEvent& /*event*/) {}
  /// Ends the stream. `lost` counts the frames that were lost before they reached the outlets.
  virtual void end(std::uint64_t lost) = 0;
  /// From `deadline` on, frames that cannot be passed on are dropped.
  virtual void hurry(Time deadline) = 0;

  /// Whether the outlet has finished or failed.
  [[nodiscard]] virtual bool done() const = 0;
  /// Call this once the outlet is done. It rethrows the error that made the outlet fail, if any.
  virtual void join() = 0;
  [[nodiscard]] virtual GroupLedger ledger() const = 0;
};

}  // namespace headrace
