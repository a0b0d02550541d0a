#pragma once

#include <deque>

#include "stages/chain_runner.hpp"
#include "stages/results.hpp"

namespace headrace {

/// Runs a chain that has stages which give results. Such a stage changes the number of frames, so
/// one batch may give several outputs, or none.
///
/// It cuts the chain before each of those stages. A segment is one of them and the ordinary stages
/// that follow, which a ChainRunner runs. The first segment has only ordinary stages, if any.
/// Frames are handed on depth first: a call's results reach the sink before the next call.
///
/// The processor must be a GPU, or synchronous. The runner waits for a GPU only between a stage
/// that vetoes and a later one that gives results, because that one must not see the vetoed frames.
class SegmentedRunner {
 public:
  /// Where the chain's output goes.
  class Sink {
   public:
    virtual ~Sink() = default;

    /// Returns memory for `max_output_frames` frames. The runner is then done with earlier memory.
    virtual std::byte* make_room() = 0;
    /// Takes frames whose work has been queued. They lie within the latest room, or within the
    /// input if the chain does not write. `keep_flags` is as ChainRunner's, and the next call
    /// overwrites it. It is null if all frames are kept, at full size.
    virtual void take(ClosedFrames frames, std::byte* data, const Buffer* keep_flags) = 0;
    /// Throws if the rest of the batch is no longer wanted.
    virtual void check_wanted() = 0;
  };

  /// Opens the stages. The chain, the processor and the sink must outlive the runner.
  SegmentedRunner(const Chain& chain, Processor& processor, const ChainRunner::Options& options,
                  Sink& sink);

  /// Each stage that gives results may add one frame to a batch.
  static std::uint32_t max_output_frames(const Chain& chain, std::uint32_t max_frames);

  /// It may overwrite the input.
  void run(ClosedFrames frames, std::byte* data);
  /// Flushes the stages in order, at the end of the stream.
  void finish();

  /// The runner of a stage that gives no results. Any thread may call this.
  [[nodiscard]] ChainRunner& runner_of(std::size_t stage) const;

  /// These count the frames that never reached the sink.
  [[nodiscard]] std::uint64_t merged() const;
  [[nodiscard]] std::uint64_t vetoed() const;
  /// Any thread on which the GPU is current may call this.
  [[nodiscard]] std::vector<StageLoad> loads() const;

 private:
  struct Segment {
    /// The stage that gives results. It is null in the first segment.
    const Stage* head = nullptr;
    std::string name;
    bool vetoes = false;
    std::optional<std::uint32_t> restarts;
    std::unique_ptr<Results> results;
    std::span<const std::uint64_t> lost_before;
    std::unique_ptr<Stopwatch> stopwatch;
    /// The kept frames of the head's input, the head's output, and the segment's output. Each is
    /// empty if the frames need not be there.
    Buffer gathered;
    Buffer given;
    Buffer output;
    ResultStep step;
    std::unique_ptr<ChainRunner> rest;  // Its destructor waits for the work that uses the above.

    [[nodiscard]] bool head_writes() const {
      return head != nullptr && head->writes != Stage::Writes::nothing;
    }
    [[nodiscard]] bool writes() const { return head_writes() || rest->writes(); }
  };

  void add_segment(const Chain& chain, ChainRunner::Options options);
  /// Where the segment's output goes if its input is at `from`.
  std::byte* destination(std::size_t index, std::byte* from);
  /// Calls the head for the latest `count` frames that it holds, or for a flush if that is 0.
  /// Returns the number of results.
  std::size_t call(std::size_t index, std::byte* from, std::size_t count);
  void flush(std::size_t index);
  /// Hands a segment's output to the next segment, or to the sink.
  void pass_on(std::size_t index, ClosedFrames frames, std::byte* data);
  /// Drops the frames that the segment has vetoed, and returns where the others then lie.
  std::byte* drop_vetoed(std::size_t index, ClosedFrames& frames, std::byte* data);

  Processor& processor_;
  Sink& sink_;
  bool sized_;
  Buffer host_flags_;
  std::uint64_t vetoed_ = 0;
  std::optional<std::size_t> last_writer_;
  std::deque<Segment> segments_;
};

}  // namespace headrace
