// Leasing the largest possible output and trimming it afterwards would fragment the pool. So the
// stages write into a scratch buffer. When they are done, the host reads their keep flags, borrows
// only the memory that the kept frames need, and has those frames copied there.
#include <algorithm>
#include <deque>
#include <utility>

#include "core/frame_span.hpp"
#include "core/units.hpp"
#include "engine/batch_builder.hpp"
#include "engine/queued_stages.hpp"

namespace headrace {
namespace {

// Each frame takes this share of the pool at least, so that tiny ones cannot queue without end.
constexpr std::size_t kMaxFramesInPool = 1U << 18U;
constexpr std::size_t kIndexBytes = sizeof(std::uint32_t);

/// Gives a frame its two parts, and a size that leaves the next one aligned.
void make_sparse(FrameInfo& frame, DType dtype, std::uint64_t values) {
  const std::size_t width = size_of(dtype);
  const std::uint64_t values_at = round_up(values * kIndexBytes, width);
  frame.parts = {{0, {DType::uint32, {values}}}, {values_at, {dtype, {values}}}};
  frame.size = round_up(values_at + values * width, kIndexBytes);
}

class CompactingBatchBuilder final : public BatchBuilder {
 public:
  CompactingBatchBuilder(const Options& options, Processor& processor)
      : BatchBuilder(options),
        processor_(processor),
        from_bytes_(options.chain.input.bytes()),
        to_bytes_(options.chain.output_bytes()),
        scratch_(processor, options.batch * to_bytes_, options.pool.buffer().size() / 2),
        host_flags_(options.gpu ? MemoryKind::pinned : MemoryKind::host,
                    scratch_.count() * 2 * options.batch * sizeof(std::uint32_t)),
        stages_(options.chain, processor_, {options.batch, options.gpu}) {}

  std::span<std::byte> begin(Duration timeout) override {
    if (pending_.size() == scratch_.count() && starved_ && !compact_oldest(timeout)) return {};
    if (!stages_.reserve(timeout)) return {};
    filling_ = scratch_.take(timeout);
    if (filling_ == nullptr) return {};
    return {stages_.input_for(filling_), options().batch * from_bytes_};
  }

  void seal(Closed closed, std::uint64_t /*work*/) override {
    stages_.run(closed.frames, filling_);
    const Buffer& flags = stages_.keep_flags();
    const Copy to_host{flags.data(), reinterpret_cast<std::byte*>(host_flags_of(begun_)),
                       static_cast<std::uint32_t>(flags.size())};
    processor_.copy({&to_host, 1});
    pending_.push_back({std::move(closed), filling_, begun_++, processor_.record_fence()});
  }

  bool collect(std::uint64_t /*completed_work*/) override {
    bool moved = false;
    const std::uint64_t computed = processor_.completed_fence();
    while (!pending_.empty() && pending_.front().fence <= computed && compact_oldest({}))
      moved = true;
    const std::uint64_t completed = processor_.completed_fence();
    for (; !copying_.empty() && copying_.front().fence <= completed; copying_.pop_front()) {
      publish(copying_.front().batch);
      moved = true;
    }
    return moved;
  }

  [[nodiscard]] bool computing() const override {
    return !copying_.empty() || (!pending_.empty() && !starved_);
  }
  [[nodiscard]] bool starved() const override { return starved_; }

 private:
  struct PendingBatch {
    Closed closed;
    std::byte* scratch;
    std::uint64_t number;
    std::uint64_t fence;
    /// Once the keep flags are applied, `closed` has only the kept frames, and this has their
    /// indices in the scratch buffer.
    std::optional<std::vector<std::uint32_t>> indices;
    std::size_t copied = 0;
  };
  struct CopyingBatch {
    SharedBatch batch;
    std::uint64_t fence;
  };

  [[nodiscard]] std::uint32_t* host_flags_of(std::uint64_t number) const {
    return host_flags_.as<std::uint32_t>() + number % scratch_.count() * 2 * options().batch;
  }

  std::vector<std::uint32_t> apply_keep_flags(PendingBatch& batch) {
    const std::uint32_t* const kept = host_flags_of(batch.number);
    const std::uint32_t* const values = kept + options().batch;
    const Chain& chain = options().chain;
    std::vector<std::uint32_t> indices;
    Closed survivors;
    for (std::uint32_t i = 0; i < batch.closed.frames.size(); ++i) {
      if (kept[i] == 0) continue;
      indices.push_back(i);
      survivors.lost_before.push_back(batch.closed.lost_before[i]);
      FrameInfo& frame = survivors.frames.emplace_back(std::move(batch.closed.frames[i]));
      if (chain.sparse()) make_sparse(frame, chain.output().dtype, values[i]);
    }
    count_vetoed(batch.closed.frames.size() - indices.size());
    batch.closed = std::move(survivors);
    return indices;
  }

  /// Borrows memory for the first `count` frames, halving `count` until the pool has room.
  std::optional<FramePool::Lease> borrow(FrameSpan frames, Duration timeout, std::size_t& count) {
    FramePool& pool = options().pool;
    const bool sparse = options().chain.sparse();
    for (count = frames.size();; count /= 2) {
      std::uint64_t bytes = frames.first(count).bytes();
      if (sparse) {
        const std::uint64_t min_bytes = count * (pool.buffer().size() / kMaxFramesInPool + 1);
        bytes = round_up<std::uint64_t>(std::max(bytes, min_bytes), 16);
      }
      auto lease = pool.borrow(1, bytes, count == 1 ? timeout : Duration{});
      if (lease || count == 1) return lease;
    }
  }

  void plan_copies(const FrameInfo& frame, const std::byte* from, std::byte* to) {
    const auto add = [&](const std::byte* source, std::uint64_t offset, std::uint64_t bytes) {
      if (bytes > 0) copies_.push_back({source, to + offset, static_cast<std::uint32_t>(bytes)});
    };
    if (frame.parts.empty()) return add(from, 0, frame.size);
    const FrameType& dense = options().chain.output();
    const Part& values = frame.parts.back();
    const std::uint64_t indices_end = frame.parts.front().type.size_bytes();
    const std::uint64_t values_end = values.offset + values.type.size_bytes();
    add(from, 0, indices_end);
    add(zeros_.data(), indices_end, values.offset - indices_end);
    add(from + SparseLayout::of(dense.elements(), dense.dtype).values_at, values.offset,
        values_end - values.offset);
    add(zeros_.data(), values_end, frame.size - values_end);
  }

  /// Queues the copies of the oldest batch's kept frames into the pool. Returns false if the pool
  /// lacks room.
  bool compact_oldest(Duration timeout) {
    PendingBatch& batch = pending_.front();
    if (!batch.indices) batch.indices = apply_keep_flags(batch);
    const std::vector<std::uint32_t>& indices = *batch.indices;
    while (batch.copied < indices.size()) {
      std::size_t count = 0;
      auto lease =
          borrow(FrameSpan(std::span(batch.closed.frames).subspan(batch.copied)), timeout, count);
      starved_ = !lease;
      if (!lease) return false;
      FrameBatch out{std::move(*lease), {}, {}};
      copies_.clear();
      for (std::byte* to = out.memory.data(); count > 0; --count, ++batch.copied) {
        out.lost_before.push_back(batch.closed.lost_before[batch.copied]);
        const FrameInfo& frame =
            out.frames.emplace_back(std::move(batch.closed.frames[batch.copied]));
        plan_copies(frame, batch.scratch + indices[batch.copied] * to_bytes_, to);
        to += frame.size;
      }
      processor_.copy(copies_);
      copying_.push_back(
          {std::make_shared<const FrameBatch>(std::move(out)), processor_.record_fence()});
    }
    scratch_.give_back(batch.scratch, copying_.empty() ? 0 : copying_.back().fence);
    pending_.pop_front();
    return true;
  }

  Processor& processor_;
  std::size_t from_bytes_;
  std::size_t to_bytes_;
  BatchBuffers scratch_;
  std::byte* filling_ = nullptr;
  Buffer host_flags_;
  Buffer zeros_{processor_.memory(), sizeof(std::uint64_t)};
  std::uint64_t begun_ = 0;
  std::deque<PendingBatch> pending_;
  std::deque<CopyingBatch> copying_;
  std::vector<Copy> copies_;
  bool starved_ = false;
  QueuedStages stages_;
};

}  // namespace

std::unique_ptr<BatchBuilder> make_compacting_batch_builder(const BatchBuilder::Options& options,
                                                            Processor& processor) {
  return std::make_unique<CompactingBatchBuilder>(options, processor);
}

}  // namespace headrace
