// Leasing the largest possible output and trimming it afterwards would fragment the pool. So the
// stages write into a scratch buffer. When they are done, the host reads their keep flags, borrows
// only the memory that the kept frames need, and has those frames copied there.
#include <deque>
#include <utility>

#include "engine/batch_builder.hpp"
#include "engine/compactor.hpp"
#include "engine/queued_stages.hpp"

namespace headrace {
namespace {

class CompactingBatchBuilder final : public BatchBuilder {
 public:
  CompactingBatchBuilder(const Options& options, Processor& processor)
      : BatchBuilder(options),
        processor_(processor),
        from_bytes_(options.chain.input.bytes()),
        scratch_(processor, options.batch * options.chain.output_bytes(),
                 options.pool.buffer().size() / 2),
        host_flags_(options.gpu ? MemoryKind::pinned : MemoryKind::host,
                    scratch_.count() * 2 * options.batch * sizeof(std::uint32_t)),
        compactor_(options, processor),
        stages_(options.chain, processor_, {options.batch, options.gpu}) {}

  std::span<std::byte> begin(Duration timeout) override {
    if (pending_.size() == scratch_.count() && starved_ && !compact_oldest(timeout)) return {};
    if (!stages_.reserve(timeout)) return {};
    filling_ = scratch_.take(timeout);
    if (filling_ == nullptr) return {};
    return {stages_.input_for(filling_), options().batch * from_bytes_};
  }

  void seal(Closed closed, std::uint64_t /*work*/) override {
    stages_.run(closed.frames, closed.lost_before, filling_);
    const Buffer& flags = stages_.keep_flags();
    const Copy to_host{flags.data(), reinterpret_cast<std::byte*>(host_flags_of(begun_).data()),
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
    for (; const SharedBatch batch = compactor_.pop(completed); moved = true) publish(batch);
    return moved;
  }

  [[nodiscard]] ChainRunner& runner_of(std::size_t /*stage*/) override { return stages_.runner(); }
  [[nodiscard]] bool computing() const override {
    return !compactor_.empty() || (!pending_.empty() && !starved_);
  }
  [[nodiscard]] bool starved() const override { return starved_; }

 private:
  struct PendingBatch {
    Closed closed;
    std::byte* scratch;
    std::uint64_t number;
    std::uint64_t fence;
    /// It takes over the frames once the keep flags are applied.
    std::optional<Compactor::Kept> kept;
  };

  [[nodiscard]] std::span<std::uint32_t> host_flags_of(std::uint64_t number) const {
    const std::size_t words = std::size_t{2} * options().batch;
    return {host_flags_.as<std::uint32_t>() + number % scratch_.count() * words, words};
  }

  /// Queues the copies of the oldest batch's kept frames into the pool. Returns false if the pool
  /// lacks room.
  bool compact_oldest(Duration timeout) {
    PendingBatch& batch = pending_.front();
    if (!batch.kept) {
      batch.kept =
          compactor_.select(std::move(batch.closed), batch.scratch, host_flags_of(batch.number));
      count_dropped(batch.kept->vetoed, 0);
    }
    starved_ = !compactor_.copy(*batch.kept, timeout);
    if (starved_) return false;
    scratch_.give_back(batch.scratch, compactor_.last_fence());
    pending_.pop_front();
    return true;
  }

  Processor& processor_;
  std::size_t from_bytes_;
  BatchBuffers scratch_;
  std::byte* filling_ = nullptr;
  Buffer host_flags_;
  std::uint64_t begun_ = 0;
  std::deque<PendingBatch> pending_;
  Compactor compactor_;
  bool starved_ = false;
  QueuedStages stages_;
};

}  // namespace

std::unique_ptr<BatchBuilder> make_compacting_batch_builder(const BatchBuilder::Options& options,
                                                            Processor& processor) {
  return std::make_unique<CompactingBatchBuilder>(options, processor);
}

}  // namespace headrace
