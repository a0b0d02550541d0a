#include "transport/publish/host_staging.hpp"

#include <algorithm>
#include <bit>
#include <utility>

#include "memory/gpu.hpp"

namespace headrace {
namespace {

// Pinning makes the copy several times faster, but takes too long to pay for a small one.
constexpr std::size_t kSmallestPinned = 256 * kKiB;
constexpr std::size_t kMostBuffersKept = 256;
// Rounding can double the size of what is in flight.
constexpr std::size_t kMostBytesKept = 2 * HostStaging::kMostInFlight;

}  // namespace

std::shared_ptr<const HostStaging::Staged> HostStaging::stage(const ucx::Context& context,
                                                              Bytes bytes) {
  const std::size_t size = std::bit_ceil(bytes.size());
  const auto unused = std::ranges::find_if(buffers_, [&](const auto& staged) {
    return staged.use_count() == 1 && staged->buffer.size() >= size;
  });
  std::shared_ptr<const Staged> staged = unused == buffers_.end() ? nullptr : *unused;
  if (!staged) {
    // The unused buffers are too small, and keeping them would let each size take its own memory.
    std::erase_if(buffers_, [](const auto& small) { return small.use_count() == 1; });
    Buffer buffer(size >= kSmallestPinned ? MemoryKind::pinned : MemoryKind::host, size);
    ucx::Registration registration(context, buffer.bytes(), buffer.kind());
    staged = std::make_shared<const Staged>(Staged{std::move(buffer), std::move(registration)});
    std::size_t bytes_kept = size;
    for (const auto& kept : buffers_) bytes_kept += kept->buffer.size();
    if (buffers_.size() < kMostBuffersKept && bytes_kept <= kMostBytesKept)
      buffers_.push_back(staged);
  }
  gpu::copy(staged->buffer.data(), bytes.data(), bytes.size());
  return staged;
}

}  // namespace headrace
