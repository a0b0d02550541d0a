#pragma once

#include <memory>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "assemble/frame_assembler.hpp"
#include "assemble/late_copy_filter.hpp"
#include "engine/acquisition_counter.hpp"

namespace headrace {

/// Assembles a stream that is cut into acquisitions. Each boundary gets a new assembler, so that
/// nothing of one run can reach the next. This class lies on both sides of that assembler: it
/// filters its packets, joins its counts to those of the earlier runs, and shows its frames to the
/// AcquisitionCounter. docs/design/run-boundaries.md explains it.
class RunSeparator final : public FrameAssembler,
                           private FrameSink,
                           private LateCopyFilter::Receiver {
 public:
  RunSeparator(AssemblyRules rules, FrameSink& sink, AcquisitionCounter& acquisition);
  RunSeparator(RunSeparator&&) = delete;

  bool add_coalesced(Fragment& coalesced, bool may_wait) override {
    return filter_.add_coalesced(coalesced, may_wait);
  }
  void advance(std::uint16_t port, Time time) override;
  void advance(Time time) override;
  void end(std::uint16_t port) override;
  void finish() override;
  [[nodiscard]] AssemblyCounters counters() const override;

  /// RunAssembler describes these two.
  void stop_opening_frames();
  [[nodiscard]] bool has_open_frames() const { return assembler_->has_open_frames(); }
  /// Whether the sender gives whole frames that no acquisition's count limits.
  [[nodiscard]] bool runs_freely() const {
    return !acquisition_.room() && assembler_->counters().frames.complete > 0;
  }
  /// When the latest packet came that the assembler took.
  [[nodiscard]] Time latest_packet() const { return latest_packet_; }
  /// Closes every frame, ends the acquisition if there is one, and begins the boundary's.
  void cross(const RunBoundary& boundary);

 private:
  bool take(Fragment& coalesced, bool may_wait, Lifetime lifetime) override;

  SlotIndex open() override { return sink_.open(); }
  void place(SlotIndex slot, const Fragment& fragment, Lifetime lifetime) override {
    sink_.place(slot, fragment, lifetime_ == Lifetime::call ? lifetime_ : lifetime);
  }
  void deliver(SlotIndex slot, FrameInfo frame, std::uint64_t lost_before) override;
  void deliver_whole(const WholeFrames& frames, std::uint64_t lost_before) override;
  void discard(SlotIndex slot) override;
  void warn(const std::string& message) override;
  void fetch(const Fragment& fragment, std::byte* to) override { sink_.fetch(fragment, to); }

  void check_timeout(Time clock);
  void begin_run(const std::optional<AcquisitionInfo>& acquisition);

  AssemblyRules rules_;
  FrameSink& sink_;
  AcquisitionCounter& acquisition_;
  std::unique_ptr<RunAssembler> assembler_;
  LateCopyFilter filter_;
  /// The counts of the runs that have ended.
  AssemblyCounters earlier_;
  std::uint64_t discarded_ = 0;  // By this run's assembler.
  std::uint32_t restarts_ = 0;   // That of this run's first frames.
  std::vector<Time> clocks_;     // That of a port which has ended is the latest possible.
  Time latest_packet_;
  Duration timeout_{};
  Lifetime lifetime_ = Lifetime::burst;
  std::set<std::string> warnings_;
};

}  // namespace headrace
