#pragma once

#include <cstdint>

#include "core/clock.hpp"
#include "core/ledger.hpp"
#include "memory/frame_pool.hpp"

namespace headrace {

/// Where finished batches go. Each outlet works on a thread of its own, and no call here waits.
class Outlet {
 public:
  virtual ~Outlet() = default;

  virtual void publish(SharedBatch batch) = 0;
  /// Nothing more will be published. `lost` counts the frames lost before the outlets.
  virtual void end(std::uint64_t lost) = 0;
  /// From `deadline` on, frames that cannot be passed on are dropped.
  virtual void hurry(Time deadline) = 0;

  /// Whether it has finished, or failed.
  [[nodiscard]] virtual bool done() const = 0;
  /// Once done: throws what made it fail.
  virtual void join() = 0;
  [[nodiscard]] virtual GroupLedger ledger() const = 0;
};

}  // namespace headrace
