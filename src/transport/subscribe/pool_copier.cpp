#include "transport/subscribe/pool_copier.hpp"

#include <algorithm>
#include <utility>

#include "core/units.hpp"

namespace headrace {
namespace {

// A large batch is copied in pieces, so that heartbeats get their turn.
constexpr std::uint64_t kLargestPiece = 16 * kMiB;
// Once this much has been copied it is handed out, so that the user works while the rest is copied.
constexpr std::uint64_t kBytesPerTurn = 256 * kKiB;

}  // namespace

PoolCopier::PoolCopier(std::shared_ptr<std::byte> pool, const protocol::PoolKey& key,
                       MemoryKind memory, std::string liveness)
    : pool_(std::move(pool)), pool_bytes_(key.size), relay_(std::move(liveness)) {
  if (key.memory == MemoryKind::device || memory == MemoryKind::device)
    stream_ = gpu::make_stream();
}

void PoolCopier::start(Job job) {
  auto& [started, copied, done] = pending_.emplace_back(Pending{std::move(job)});
  if (!stream_) return;
  gpu::copy_on(stream_.get(), started.to.get(), pool_.get() + started.from.offset,
               started.from.size);
  done.emplace().record(stream_.get());
}

bool PoolCopier::progress() { return stream_ ? poll_gpu() : copy_on_cpu(); }

std::vector<std::uint64_t> PoolCopier::take_completed() {
  if (completed_.empty() || !relay_.confirms()) return {};
  return std::exchange(completed_, {});
}

bool PoolCopier::copy_on_cpu() {
  std::uint64_t bytes = 0;
  while (!pending_.empty() && bytes < kBytesPerTurn) {
    auto& [job, copied, done] = pending_.front();
    const std::uint64_t size = std::min(job.from.size - copied, kLargestPiece);
    const std::byte* const from = pool_.get() + job.from.offset + copied;
    if (job.to_host) {
      cpu_.copy(job.to.get() + copied, {from, size});
    } else {  // The user's `allocate` has passed off device memory as host memory.
      gpu::copy(job.to.get() + copied, from, size);
    }
    bytes += size;
    copied += size;
    if (copied == job.from.size) complete_oldest();
  }
  return bytes > 0;
}

bool PoolCopier::poll_gpu() {
  const std::size_t before = pending_.size();
  while (!pending_.empty()) {
    const std::optional<gpu::Event>& done = pending_.front().done;
    if (!done || !done->done()) break;
    complete_oldest();
  }
  return pending_.size() != before;
}

void PoolCopier::complete_oldest() {
  completed_.push_back(pending_.front().job.sequence);
  pending_.pop_front();
}

}  // namespace headrace
