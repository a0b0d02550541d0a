#pragma once

#include <list>
#include <optional>
#include <string>
#include <vector>

#include "transport/publish/pool_usage.hpp"
#include "transport/ucx/ucx.hpp"
#include "transport/wire/protocol.hpp"

namespace headrace {

/// A pool that consumers on this machine can read in place, and the account of how much of it they
/// may hold. One thread keeps the account.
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
  /// Ends a reader's reservation. It may yet wake up and read what it held, so that stays as it is
  /// until the beacon goes out, which its mapping keeps lit.
  void retire(std::uint64_t reserved, std::vector<SharedLease> held, std::string liveness);
  /// Frees what nobody can read any more.
  void sweep();
  [[nodiscard]] std::uint64_t quarantined() const;

 private:
  struct Quarantine {
    std::vector<SharedLease> leases;
    std::uint64_t bytes;
    std::string liveness;
  };

  std::optional<ucx::Registration> allocation_;  // Of host memory, which only UCX can share.
  FramePool frames_;
  ucx::Registration registration_;
  protocol::PoolKey key_;
  std::uint64_t reserved_ = 0;
  std::list<Quarantine> quarantines_;
};

}  // namespace headrace
