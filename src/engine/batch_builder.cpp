#include "engine/batch_builder.hpp"

#include <deque>

#include "core/fail.hpp"
#include "core/frame_span.hpp"
#include "core/spare_fields.hpp"
#include "engine/queued_stages.hpp"
#include "memory/trace.hpp"

namespace headrace {
namespace {

struct RecycledBatch {
  RecycledBatch(FramePool::Lease memory, ClosedFrames closed)
      : batch{std::move(memory), std::move(closed.frames), std::move(closed.lost_before),
              std::move(closed.meta)} {}
  RecycledBatch(RecycledBatch&&) = delete;
  ~RecycledBatch() { recycle_fields(batch.frames); }

  FrameBatch batch;
};

class DirectBatchBuilder final : public BatchBuilder {
 public:
  DirectBatchBuilder(const Options& options, Processor& processor)
      : BatchBuilder(options),
        processor_(processor),
        from_bytes_(options.chain.input_bytes()),
        to_bytes_(options.chain.output_bytes()) {
    if (runs_stages())
      stages_.emplace(options.chain, processor, ChainRunner::Options{options.batch, options.gpu});
  }

  std::span<std::byte> begin(Duration timeout) override {
    if (stages_ && !stages_->reserve(timeout)) return {};
    auto lease = options().pool.borrow(options().batch, to_bytes_, timeout);
    starved_ = !lease;
    if (!lease) return {};
    filling_ = make_frame_batch(std::move(*lease));
    std::byte* const to = filling_->memory.data();
    return {stages_ ? stages_->input_for(to) : to,
            filling_->memory.range().size / to_bytes_ * from_bytes_};
  }

  void seal(Closed closed, std::uint64_t work) override {
    filling_->memory.shrink(options().chain.sized_input
                                ? sparse_lease_bytes(FrameSpan(closed.frames), options().pool)
                                : closed.frames.size() * to_bytes_);
    filling_->meta = std::move(closed.meta);
    filling_->frames = std::move(closed.frames);
    filling_->lost_before = std::move(closed.lost_before);
    const std::uint64_t fence =
        stages_ ? stages_->run(filling_->frames, filling_->lost_before, filling_->memory.data())
                : 0;
    sealed_.push_back({std::move(filling_), work, fence});
  }

  bool collect(std::uint64_t completed_work) override {
    const std::size_t before = sealed_.size();
    const std::uint64_t completed_fence = processor_.completed_fence();
    for (; !sealed_.empty(); sealed_.pop_front()) {
      if (sealed_.front().work > completed_work || sealed_.front().fence > completed_fence) break;
      publish(sealed_.front().batch);
    }
    return sealed_.size() != before;
  }

  [[nodiscard]] ChainRunner& runner_of(std::size_t /*stage*/) override {
    if (!stages_) fail("the back end runs these stages, so they cannot change");
    return stages_->runner();
  }
  [[nodiscard]] bool computing() const override { return !sealed_.empty(); }
  [[nodiscard]] bool starved() const override { return starved_; }

 private:
  struct Sealed {
    SharedBatch batch;
    std::uint64_t work;
    std::uint64_t fence;
  };

  Processor& processor_;
  std::size_t from_bytes_;
  std::size_t to_bytes_;
  std::shared_ptr<FrameBatch> filling_;
  std::deque<Sealed> sealed_;
  bool starved_ = false;
  std::optional<QueuedStages> stages_;
};

}  // namespace

std::uint64_t sparse_lease_bytes(FrameSpan frames, const FramePool& pool) {
  constexpr std::size_t kMaxFramesInPool = 1U << 18U;
  const std::uint64_t least = frames.size() * (pool.buffer().size() / kMaxFramesInPool + 1);
  return round_up<std::uint64_t>(std::max(frames.bytes(), least), 16);
}

void BatchBuilder::publish(const SharedBatch& batch) {
  const TraceRange range("publish");
  counters_.published += batch->frames.size();
  counters_.published_bytes += FrameSpan(batch->frames).bytes();
  counters_.latest = now();
  options_.publish(batch);
}

void BatchBuilder::count_dropped(std::uint64_t vetoed, std::uint64_t merged) {
  counters_.vetoed += vetoed;
  counters_.merged += merged;
  if (vetoed + merged > 0) counters_.latest = now();
}

std::shared_ptr<FrameBatch> make_frame_batch(FramePool::Lease memory, ClosedFrames closed) {
  const auto owner = std::make_shared<RecycledBatch>(std::move(memory), std::move(closed));
  return {owner, &owner->batch};
}

std::unique_ptr<BatchBuilder> make_direct_batch_builder(const BatchBuilder::Options& options,
                                                        Processor& processor) {
  return std::make_unique<DirectBatchBuilder>(options, processor);
}

std::unique_ptr<BatchBuilder> make_batch_builder(const BatchBuilder::Options& options,
                                                 Processor& processor) {
  if (options.chain.gives_results()) return make_threaded_batch_builder(options, processor);
  return options.chain.has_variable_output() ? make_compacting_batch_builder(options, processor)
                                             : make_direct_batch_builder(options, processor);
}

}  // namespace headrace
