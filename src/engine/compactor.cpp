#include "engine/compactor.hpp"

#include <algorithm>
#include <utility>

#include "core/units.hpp"
#include "memory/gpu.hpp"
#include "transport/wire/meta.hpp"

namespace headrace {
namespace {

// Each batch has a cost for every consumer, so frames with more gaps between them are copied.
constexpr std::size_t kMaxGapsLeft = 2;
constexpr std::size_t kMaxPadding = 16;
// Below this size, starting the copy engine costs more than letting a kernel write across PCIe.
constexpr std::size_t kMinGatheredBytes = 256 * kKiB;

}  // namespace

Compactor::Compactor(const BatchBuilder::Options& options, Processor& processor)
    : sized_(options.chain.sized_output()),
      pool_(options.pool),
      max_frames_(options.batch),
      processor_(processor),
      frame_bytes_(options.chain.output_bytes()),
      zeros_(processor.memory(), kMaxPadding) {
  if (options.gpu && pool_.buffer().kind() != MemoryKind::device)
    gathered_ = Buffer(MemoryKind::device, max_frames_ * frame_bytes_);
}

Compactor::Kept Compactor::select(ClosedFrames closed, const std::byte* data,
                                  std::span<const std::uint32_t> flags) const {
  const std::size_t count = closed.frames.size();
  std::vector<std::uint32_t> indices = closed.keep(flags.empty() ? nullptr : flags.data());
  const std::span totals = flags.subspan(flags.size() / 2);
  for (std::size_t i = 0; sized_ != nullptr && i < indices.size(); ++i)
    sized_->lay_out(closed.frames[i], totals[indices[i]]);
  const std::size_t vetoed = count - indices.size();
  return {std::move(closed), data, std::move(indices), vetoed};
}

std::size_t Compactor::batch_limit(const Kept& kept) const {
  const std::size_t most = std::min(kept.indices.size() - kept.placed, max_frames_);
  if (kept.closed.meta.empty()) return most;
  std::size_t bytes = kept.closed.meta[kept.placed].size();
  for (std::size_t count = 1; count < most; ++count) {
    bytes += kept.closed.meta[kept.placed + count].size();
    if (bytes > kMostMetaInABatch) return count;
  }
  return most;
}

std::optional<FramePool::Lease> Compactor::borrow(FrameSpan frames, Duration timeout,
                                                  std::size_t& count) {
  for (count = frames.size();; count /= 2) {
    const FrameSpan some = frames.first(count);
    const std::uint64_t bytes = sized_ != nullptr ? sparse_lease_bytes(some, pool_) : some.bytes();
    auto lease = pool_.borrow(1, bytes, count == 1 ? timeout : Duration{});
    if (lease || count == 1) return lease;
  }
}

void Compactor::plan_copies(const FrameInfo& frame, const std::byte* from, std::byte* to) {
  const auto add = [&](const std::byte* source, std::uint64_t offset, std::uint64_t bytes) {
    if (bytes > 0) copies_.push_back({source, to + offset, static_cast<std::uint32_t>(bytes)});
  };
  if (sized_ == nullptr) return add(from, 0, frame.size);
  for (std::size_t i = 0; i < frame.parts.size(); ++i) {
    const Part& part = frame.parts[i];
    const std::uint64_t end = part.offset + part.type.size_bytes();
    const std::uint64_t next = i + 1 < frame.parts.size() ? frame.parts[i + 1].offset : frame.size;
    add(from + sized_->part_offsets[i], part.offset, end - part.offset);
    add(zeros_.data(), end, next - end);
  }
}

void Compactor::push(Kept& kept, std::size_t count, FramePool::Lease memory) {
  batches_.push_back({make_frame_batch(std::move(memory), kept.closed.extract(kept.placed, count)),
                      last_fence_, kept.owner});
  kept.placed += count;
}

bool Compactor::copy(Kept& kept, Duration timeout) {
  while (kept.placed < kept.indices.size()) {
    const std::span frames = std::span(kept.closed.frames).subspan(kept.placed, batch_limit(kept));
    std::size_t count = 0;
    auto lease = borrow(FrameSpan(frames), timeout, count);
    if (!lease) return false;
    copies_.clear();
    const std::uint64_t bytes = FrameSpan(frames).first(count).bytes();
    const bool gathers = gathered_.size() > 0 && bytes >= kMinGatheredBytes;
    std::byte* to = gathers ? gathered_.data() : lease->data();
    for (std::size_t i = 0; i < count; to += frames[i++].size)
      plan_copies(frames[i], kept.data + kept.indices[kept.placed + i] * frame_bytes_, to);
    processor_.copy(copies_);
    if (gathers) gpu::copy_on(processor_.stream(), lease->data(), gathered_.data(), bytes);
    last_fence_ = processor_.record_fence();
    push(kept, count, std::move(*lease));
  }
  return true;
}

void Compactor::adopt(Kept& kept, const FramePool::Lease& lease) {
  const std::vector<std::uint32_t>& indices = kept.indices;
  const auto follows = [&](std::size_t i) { return indices[i] == indices[i - 1] + 1; };
  std::size_t gaps = 0;
  for (std::size_t i = 1; i < indices.size(); ++i) gaps += follows(i) ? 0 : 1;
  if (gaps > kMaxGapsLeft) copy(kept, {});
  const auto start = static_cast<std::size_t>(kept.data - lease.data());
  while (kept.placed < indices.size()) {
    const std::size_t most = batch_limit(kept);
    std::size_t count = 1;
    while (count < most && follows(kept.placed + count)) ++count;
    push(kept, count,
         lease.share({start + indices[kept.placed] * frame_bytes_, count * frame_bytes_}));
  }
}

SharedBatch Compactor::pop(std::uint64_t completed_fence) {
  if (batches_.empty() || batches_.front().fence > completed_fence) return nullptr;
  SharedBatch batch = std::move(batches_.front().batch);
  batches_.pop_front();
  return batch;
}

}  // namespace headrace
