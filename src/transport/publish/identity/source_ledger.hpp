#pragma once

#include <cstdint>
#include <list>
#include <memory>

#include "transport/publish/identity/identity.hpp"

namespace headrace {

/// Remembers each relay whose frames a publisher has passed on, so that each of its restarts and
/// losses goes on exactly once, whichever of its batches are passed on, and however often.
class SourceLedger {
 public:
  struct Source {
    /// Returns how many of the relay's `lost` frames had not been counted, and counts them.
    std::uint64_t count_lost(std::uint64_t lost);

    std::shared_ptr<const ConnectionRecord> upstream;
    std::uint64_t relay_id = 0;
    std::uint64_t counted = 0;
    /// The restart count of its latest frames, as they came and as they went on.
    std::uint32_t restarts_in = 0;
    std::uint32_t restarts_out = 0;
  };
  struct Entry {
    Source& source;
    /// The lowest restart count that keeps the frames apart from those of the source's other runs.
    std::uint32_t least_restarts = 0;
    /// What the relays that this one replaces lost after the last frame that went on.
    std::uint64_t lost = 0;
  };

  /// Notes that frames are being passed on. The caller then sets the source's `restarts_out`.
  Entry enter(const Provenance& from);
  /// Counts what the relays whose streams have ended lost after the last frame that went on.
  std::uint64_t count_last_losses();

 private:
  std::list<Source> sources_;  // The one that was used last is at the back.
};

}  // namespace headrace
