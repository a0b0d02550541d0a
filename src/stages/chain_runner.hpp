#pragma once

#include <array>

#include "compute/stopwatch.hpp"
#include "core/ledger.hpp"
#include "stages/chain.hpp"

namespace headrace {

/// Runs a chain's stages on one batch after another, on one processor.
///
/// It fuses neighbouring per-element stages into one pass, and alternates between two buffers, so
/// that the last pass which writes puts its output straight at the destination. On the host, it
/// follows each frame's missing ranges through the stages, and blanks them in the output unless
/// that is sized. `run` only queues the work. The buffers can still be reused at once, because
/// the processor works in order.
class ChainRunner {
 public:
  struct Options {
    std::uint32_t max_frames = 1;
    std::optional<int> gpu;
    /// Whether neighbouring per-element stages share one pass.
    bool fuse = true;
    /// It runs the stages from `first` to before `end`, none of which may give results.
    std::size_t first = 0;
    std::size_t end = Chain::kMaxStages;
    /// Whether it times each pass. The processor must then be a GPU, or synchronous.
    bool timed = false;
  };

  /// The chain and the processor must outlive the runner.
  ChainRunner(const Chain& chain, Processor& processor, const Options& options);
  ChainRunner(ChainRunner&&) = delete;
  ~ChainRunner() { processor_.wait(); }

  /// Whether any stage writes frames. If none does, `from` and `to` must be the same.
  [[nodiscard]] bool writes() const { return last_writer_ != nullptr; }
  /// Also updates each frame's `missing` and `size` to describe the dense output. It may overwrite
  /// the missing ranges at `from`.
  void run(std::span<FrameInfo> frames, std::byte* from, std::byte* to,
           std::span<const std::uint64_t> lost_before = {});
  /// These are the two halves of `run`. Work that is queued between them may veto frames.
  void keep_all(std::size_t frames);
  void run_on_kept(std::span<FrameInfo> frames, std::byte* from, std::byte* to,
                   std::span<const std::uint64_t> lost_before);
  [[nodiscard]] bool runs(std::size_t stage) const;
  /// Opens the pass that has this stage anew, with the values of `changed`, and without using the
  /// processor's queue. Any thread on which the GPU is current may call it. Throws InputError.
  [[nodiscard]] Step open_changed(const Chain& changed, std::size_t stage) const;
  /// Puts such a step in its pass, and leaves the old one in `step`. No work may be under way.
  void swap_step(std::size_t stage, Step& step) { passes_[pass_of(stage)].step.swap(step); }
  /// Appends the time of each pass, if they are timed. Any thread may call it.
  void add_loads(std::vector<StageLoad>& loads) const;
  /// The result of `run`, in the processor's memory. It holds `max_frames` words that are 0 for a
  /// vetoed frame, and then as many with the totals of a SizedOutput.
  [[nodiscard]] const Buffer& keep_flags() const { return keep_flags_; }

 private:
  /// Stages that run as one step.
  struct Pass {
    std::span<const Stage> stages;
    Step step;
    std::string name;
    std::unique_ptr<Stopwatch> stopwatch;
  };

  [[nodiscard]] std::size_t pass_of(std::size_t stage) const;
  void plan_passes(const Options& options);
  void warm_up();
  /// Moves the ranges that the assembler has listed behind the kept fields into `flagged_`.
  void take_flagged(std::span<FrameInfo> frames, const Stage& reader);
  void run_pass(const Pass& pass, std::span<FrameInfo> frames, std::byte* from, std::byte* to);
  /// Overwrites the frames' missing ranges with the invalid value, or with 0 if the type has none.
  /// With `use_lowest`, a signed integer gets its lowest value in either case.
  void blank(std::span<const FrameInfo> frames, const FrameType& type, std::byte* data,
             bool use_lowest);

  const Chain& chain_;
  Processor& processor_;
  std::span<const Stage> stages_;
  const FrameType& output_;
  std::size_t input_fields_;
  /// Whether lost floats become 0 instead of NaN, as they do in a Transform.
  bool zeroes_losses_;
  std::span<const std::uint64_t> lost_before_;
  Buffer keep_flags_;
  std::vector<std::vector<ByteRange>> flagged_;
  StageContext context_;
  std::vector<Pass> passes_;
  const Pass* last_writer_ = nullptr;
  /// The passes that write, but for the last, write to these in turn.
  std::array<Buffer, 2> buffers_;
  std::vector<std::span<std::byte>> ranges_;
};

}  // namespace headrace
