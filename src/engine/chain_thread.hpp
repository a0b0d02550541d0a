#pragma once

#include <atomic>
#include <exception>
#include <memory>
#include <optional>
#include <vector>

#include "core/guarded.hpp"
#include "core/task_queue.hpp"
#include "engine/batch_builder.hpp"
#include "engine/shared_buffers.hpp"
#include "memory/gpu.hpp"
#include "stages/segmented_runner.hpp"

namespace headrace {

/// The thread `hr-chain`, which opens, runs and closes a chain that has stages which give results.
/// It has a processor of its own, so a stage may take its time even on a GPU. One other thread
/// posts batches and takes the outputs.
///
/// Dense output goes straight into the pool. If the pool has no range that is long enough, it goes
/// into the one scratch buffer, and the next output waits until that has been copied to the pool.
/// Later outputs therefore never hold the room that an earlier one needs.
class ChainThread final : SegmentedRunner::Sink {
 public:
  /// Memory for the frames of a batch. It is a part of the pool, or else a buffer.
  struct Room {
    [[nodiscard]] std::byte* data() const { return lease ? lease->data() : buffer.get(); }

    std::shared_ptr<const FramePool::Lease> lease;
    SharedBuffers::Handle buffer;
  };

  /// Frames that the chain has given, or memory with which it is done.
  struct Output {
    [[nodiscard]] bool ready() const { return !queued || queued->done(); }

    ClosedFrames frames;
    std::byte* data = nullptr;
    Room room;
    /// A copy of the keep flags in host memory, if there are any.
    SharedBuffers::Handle flags;
    /// The frames that the chain has dropped since the output before.
    std::uint64_t vetoed = 0;
    std::uint64_t merged = 0;
    /// Only the last output of each `post` or `finish` has this, which is the batch's input.
    std::optional<Room> input;
    /// On a GPU, it follows the work that uses the above.
    std::optional<gpu::Event> queued;
  };

  /// Returns when the stages are open. Up to `depth` batches may be in flight.
  ChainThread(const BatchBuilder::Options& options, Processor& engines, std::size_t depth);
  ChainThread(ChainThread&&) = delete;
  ~ChainThread() override { close(); }

  /// Waits for the call of a stage that is under way, drops the other batches, and closes the
  /// stages. No work uses the outputs after that.
  void close();

  /// The frames must be in `input` already.
  void post(ClosedFrames frames, Room input);
  /// Flushes the stages after the last batch.
  void finish();
  /// From now on, `post` drops its frames without counting them, and `finish` does not flush. Any
  /// thread may call it.
  void cancel() { cancelled_ = true; }

  /// Returns the outputs since the last call, in order. It never waits.
  std::vector<Output> take_outputs() { return outputs_.take(); }
  /// What the chain has thrown, if anything. It makes no outputs after that.
  [[nodiscard]] std::exception_ptr error() const { return failed_ ? error_ : nullptr; }
  /// The number of words in an output's flags.
  [[nodiscard]] std::size_t flag_words() const { return 2 * max_frames_; }
  [[nodiscard]] std::vector<StageLoad> loads() const { return runner_->loads(); }
  [[nodiscard]] ChainRunner& runner_of(std::size_t stage) { return runner_->runner_of(stage); }

 private:
  std::byte* make_room() override;
  void take(ClosedFrames frames, std::byte* data, const Buffer* keep_flags) override;
  void check_wanted() override;

  /// Runs `work` on the thread, unless earlier work has failed.
  void run(std::function<void()> work);
  SharedBuffers::Handle wait_for(SharedBuffers& buffers);
  void hand_over(Output output);

  const BatchBuilder::Options& options_;
  std::size_t max_frames_;
  SharedBuffers scratch_;
  SharedBuffers flags_;
  Guarded<std::vector<Output>> outputs_;
  std::atomic<bool> cancelled_{false};
  std::atomic<bool> stopping_{false};
  std::exception_ptr error_;  // It is written once, before `failed_` is set.
  std::atomic<bool> failed_{false};

  // Only the thread changes these. The rooms stay here until they are handed over, so that an
  // exception cannot free memory that a GPU still uses.
  Room input_;
  Room room_;
  std::uint64_t vetoed_ = 0;
  std::uint64_t merged_ = 0;
  std::unique_ptr<Processor> processor_;
  std::unique_ptr<SegmentedRunner> runner_;

  TaskQueue queue_{"hr-chain", {}};
};

}  // namespace headrace
