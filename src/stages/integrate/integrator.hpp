#pragma once

#include <optional>

#include "stages/integrate/accumulation.hpp"
#include "stages/loss_mask.hpp"
#include "stages/stage.hpp"

namespace headrace {

/// The step of `integrate`. It sorts frames into groups by their ids, and gives a group's sum when
/// its last id has come, or a frame of another group, or a flush.
class Integrator {
 public:
  struct Options {
    FrameType input;
    std::size_t output_bytes;
    /// The size of a group, and the step from one of its ids to the next.
    std::uint32_t frames;
    std::uint64_t id_step;
    /// The number of steps that is added to each id, so that groups begin at another one.
    std::uint32_t shift;
    bool mean;
    /// The index of the field that says how many frames went into a sum.
    std::size_t count_field;
  };

  Integrator(const Options& options, Processor& processor);

  void operator()(const Frames& frames, std::span<const FrameInfo> infos, Results& results);

 private:
  /// The sum that is under way.
  struct Group {
    std::uint64_t id = 0;
    /// The latest frame's id, divided by the step.
    std::uint64_t latest = 0;
    std::uint32_t count = 0;
    /// What the sum lacks: for a mean the ranges that every frame lacks, and otherwise any frame.
    std::vector<ByteRange> missing{};
    /// The length of that list when it was last merged.
    std::size_t merged_ranges = 0;
    /// Whether the totals have any of its frames.
    bool begun = false;
  };

  void note_losses(Group& group, const FrameInfo& frame) const;
  /// Queues the addition of the batch's frames from `first` to before `end`.
  void add(Group& group, std::size_t first, std::size_t end, std::byte* result);
  /// Adds those frames, and declares the group's result.
  void finish(std::size_t first, std::size_t end, Results& results);
  void queue(const Accumulation& call, const std::byte* from, std::byte* to);
  void launch_queued();

  Options options_;
  Processor& processor_;
  Accumulation common_;
  Buffer totals_;
  Buffer counts_;
  std::optional<LossMask> losses_;
  std::optional<Group> open_;
  /// The restart count and the id of the latest result.
  std::optional<std::pair<std::uint32_t, std::uint64_t>> given_;
  std::uint32_t restarts_ = 0;

  // These last for one call.
  Frames frames_{};
  std::span<const FrameInfo> infos_;
  /// Work that the next whole sum may join, since small frames cannot afford a kernel for each.
  std::optional<std::pair<Accumulation, Frames>> queued_;
};

}  // namespace headrace
