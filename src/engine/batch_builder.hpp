#pragma once

#include <functional>
#include <memory>
#include <span>
#include <vector>

#include "memory/frame_pool.hpp"
#include "stages/chain_runner.hpp"

namespace headrace {

/// Finds room for each batch, has the stages run on it, and publishes what comes out. It waits for
/// nothing but room, and only as long as it is told to.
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
  struct Closed {
    std::vector<FrameInfo> frames;
    std::vector<std::uint64_t> lost_before;
  };
  struct Counters {
    std::uint64_t published = 0;
    std::uint64_t vetoed = 0;
    std::uint64_t published_bytes = 0;
    Time latest;
  };

  virtual ~BatchBuilder() = default;

  /// Where the next batch's frames are to be finished. Empty if there is no room yet.
  virtual std::span<std::byte> begin(Duration timeout) = 0;
  /// They are there once the back end has completed `work` pieces. If it `runs_stages`, those must
  /// have been submitted.
  virtual void seal(Closed closed, std::uint64_t work) = 0;
  /// Moves on what is done, and returns whether anything was.
  virtual bool collect(std::uint64_t completed_work) = 0;

  /// Whether batches are with the processor.
  [[nodiscard]] virtual bool computing() const = 0;
  /// Whether it lacks memory that the outputs hold.
  [[nodiscard]] virtual bool starved() const = 0;
  [[nodiscard]] bool runs_stages() const { return options_.runs_stages; }
  [[nodiscard]] const Counters& counters() const { return counters_; }

 protected:
  explicit BatchBuilder(Options options) : options_(std::move(options)) {}

  [[nodiscard]] const Options& options() const { return options_; }
  void publish(const SharedBatch& batch);
  void count_vetoed(std::uint64_t frames);

 private:
  Options options_;
  Counters counters_;
};

/// For frames that all come out, at one size: they are written straight into the pool.
std::unique_ptr<BatchBuilder> make_direct_batch_builder(const BatchBuilder::Options& options,
                                                        Processor& processor);
/// For chains that veto or sparsify: their output waits aside until its size is known.
std::unique_ptr<BatchBuilder> make_compacting_batch_builder(const BatchBuilder::Options& options,
                                                            Processor& processor);

}  // namespace headrace
