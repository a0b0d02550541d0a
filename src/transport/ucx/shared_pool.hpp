#pragma once

#include <algorithm>
#include <list>
#include <optional>
#include <string>
#include <vector>

#include "memory/frame_pool.hpp"
#include "transport/ucx/ucx.hpp"
#include "transport/wire/protocol.hpp"

namespace headrace {

/// A pool that consumers on this machine can read in place. It also records how much of the pool
/// they have reserved. Only one thread may use the functions that read or change reservations.
class SharedPool {
 public:
  SharedPool(const ucx::Context& context, MemoryKind memory, std::size_t bytes);

  FramePool& frames() { return frames_; }
  [[nodiscard]] const ucx::Registration& registration() const { return registration_; }
  [[nodiscard]] const protocol::PoolKey& key() const { return key_; }

  [[nodiscard]] std::uint64_t unreserved() const {
    return frames_.in_place_limit() - std::min(reserved_, frames_.in_place_limit());
  }
  void reserve(std::uint64_t bytes) { reserved_ += bytes; }
  /// Ends a consumer's reservation, and puts the batches that it `held` in quarantine. The consumer
  /// may still read them, so they are not reused until its LivenessSocket has closed. Its mapping
  /// of the pool keeps that socket open.
  void retire(std::uint64_t reserved, std::vector<SharedLease> held, std::string liveness);
  /// Frees the quarantined batches whose consumers can no longer read them.
  void sweep();
  [[nodiscard]] std::uint64_t quarantined() const;

 private:
  struct Quarantine {
    std::vector<SharedLease> leases;
    std::uint64_t bytes;
    std::string liveness;
  };

  // Host memory is allocated by UCX, because UCX cannot share any other.
  std::optional<ucx::Registration> allocation_;
  FramePool frames_;
  ucx::Registration registration_;
  protocol::PoolKey key_;
  std::uint64_t reserved_ = 0;
  std::list<Quarantine> quarantines_;
};

}  // namespace headrace
