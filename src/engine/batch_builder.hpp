#pragma once

#include <functional>
#include <memory>
#include <span>
#include <vector>

#include "core/frame_span.hpp"
#include "core/guarded.hpp"
#include "core/ledger.hpp"
#include "memory/frame_pool.hpp"
#include "stages/chain_runner.hpp"
#include "stages/closed_frames.hpp"

namespace headrace {

/// Finds memory for each batch, queues the stages on it, and publishes the result. The engine
/// thread calls `begin` and `seal` for each batch, and `collect` whenever it polls.
///
/// Frames are published in the order in which they were sealed, and only after the work that writes
/// them has completed. Each sealed frame is counted once, as published, vetoed or merged. Only
/// `begin` waits, and only for memory. `seal` just queues the stages.
class BatchBuilder {
 public:
  struct Options {
    const Chain& chain;
    /// False if there are no stages, or the back end runs them as it finishes each frame.
    bool runs_stages;
    std::uint32_t batch;
    std::optional<int> gpu;
    FramePool& pool;
    std::function<void(const SharedBatch&)> publish;
  };
  using Closed = ClosedFrames;
  struct Counters {
    std::uint64_t published = 0;
    std::uint64_t vetoed = 0;
    std::uint64_t merged = 0;
    std::uint64_t published_bytes = 0;
    Time latest;
  };

  virtual ~BatchBuilder() = default;

  /// Returns the memory into which the back end is to write the next batch's frames. The span is
  /// empty if there is still no room after a wait of at most `timeout`.
  virtual std::span<std::byte> begin(Duration timeout) = 0;
  /// Ends the batch. Its frames are in memory once the back end has completed `work` submissions.
  /// If `runs_stages()`, the caller must have made those submissions, and handed them over to the
  /// processor.
  virtual void seal(Closed closed, std::uint64_t work) = 0;
  /// Publishes the batches that are done, without waiting. Returns whether any batch advanced.
  virtual bool collect(std::uint64_t completed_work) = 0;

  /// Says that no more batches come. The caller goes on collecting until none is left.
  virtual void finish() {}
  /// Says that a slow stage must not delay the end of the run. Batches that wait for such a stage,
  /// and later ones, are dropped, and the caller has to count them. Any thread may call it.
  virtual void cancel() {}

  /// The runner of a stage that gives no results, if `runs_stages()`. Any thread may call it.
  [[nodiscard]] virtual ChainRunner& runner_of(std::size_t stage) = 0;

  /// Whether any batch is waiting for the processor.
  [[nodiscard]] virtual bool computing() const = 0;
  /// Whether the last request to the pool failed, because the outputs hold its memory.
  [[nodiscard]] virtual bool starved() const = 0;
  [[nodiscard]] bool runs_stages() const { return options_.runs_stages; }
  [[nodiscard]] const Counters& counters() const { return counters_; }
  /// How long each stage has been busy. Any thread may call it, and it stays fresh while the engine
  /// waits for a slow stage.
  [[nodiscard]] std::vector<StageLoad> stage_loads() const { return loads_.get(); }

 protected:
  explicit BatchBuilder(Options options) : options_(std::move(options)) {}

  [[nodiscard]] const Options& options() const { return options_; }
  void publish(const SharedBatch& batch);
  void count_dropped(std::uint64_t vetoed, std::uint64_t merged);
  void set_loads(const std::vector<StageLoad>& loads) { loads_.set(loads); }

 private:
  Options options_;
  Counters counters_;
  Guarded<std::vector<StageLoad>> loads_;
};

/// Makes a batch whose frames' fields are recycled when it ends.
std::shared_ptr<FrameBatch> make_frame_batch(FramePool::Lease memory, ClosedFrames closed = {});

/// How much of the pool a batch of sparse frames takes. Each takes a certain share at least, so
/// that tiny ones cannot queue without end.
std::uint64_t sparse_lease_bytes(FrameSpan frames, const FramePool& pool);

/// Makes the kind of builder that the chain calls for.
std::unique_ptr<BatchBuilder> make_batch_builder(const BatchBuilder::Options& options,
                                                 Processor& processor);
/// For chains that keep every frame, at a fixed size. The output goes straight into the pool.
std::unique_ptr<BatchBuilder> make_direct_batch_builder(const BatchBuilder::Options& options,
                                                        Processor& processor);
/// For chains that veto or sparsify. The output waits in a scratch buffer until its size is known.
std::unique_ptr<BatchBuilder> make_compacting_batch_builder(const BatchBuilder::Options& options,
                                                            Processor& processor);
/// For chains with a stage that gives results. They run on a thread of their own.
std::unique_ptr<BatchBuilder> make_threaded_batch_builder(const BatchBuilder::Options& options,
                                                          Processor& processor);

}  // namespace headrace
