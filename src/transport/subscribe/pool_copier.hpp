#pragma once

#include <cstdint>
#include <deque>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "core/liveness_socket.hpp"
#include "core/parallel_copy.hpp"
#include "memory/gpu.hpp"
#include "transport/wire/protocol.hpp"

namespace headrace {

/// Copies batches out of a relay's pool, for a consumer on its machine that does not read in place.
/// The GPU makes the copies if either end has device memory, and the CPU does otherwise.
class PoolCopier {
 public:
  struct Job {
    std::uint64_t sequence;
    ByteRange from;
    std::shared_ptr<std::byte> to;
    bool to_host;
  };

  /// `pool` is the mapping of the pool that `key` describes, and `memory` is the consumer's kind.
  /// `liveness` names the relay's socket for this connection. Throws Error.
  PoolCopier(std::shared_ptr<std::byte> pool, const protocol::PoolKey& key, MemoryKind memory,
             std::string liveness);

  [[nodiscard]] std::uint64_t pool_bytes() const { return pool_bytes_; }
  void start(Job job);
  /// Advances the copies for a few milliseconds at most. Returns whether anything happened.
  bool progress();
  /// Returns the sequence numbers of the copies that have ended since the last call. It returns
  /// none once the relay has ended the connection, as they may then have read memory that was
  /// reused.
  std::vector<std::uint64_t> take_completed();
  /// The GPU cannot wake a thread, so `progress` must be polled while this is true.
  [[nodiscard]] bool awaits_gpu() const { return stream_ && !pending_.empty(); }

 private:
  struct Pending {
    Job job;
    std::uint64_t copied = 0;
    std::optional<gpu::Event> done;
  };

  bool copy_on_cpu();
  bool poll_gpu();
  void complete_oldest();

  std::shared_ptr<std::byte> pool_;
  std::uint64_t pool_bytes_;
  LivenessProbe relay_;
  std::deque<Pending> pending_;
  std::vector<std::uint64_t> completed_;
  ParallelCopy cpu_;
  // The stream comes last, so that its copies end before their memory is freed.
  std::shared_ptr<CUstream_st> stream_;
};

}  // namespace headrace
