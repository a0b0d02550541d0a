#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "assemble/coverage.hpp"
#include "assemble/frame_assembler.hpp"
#include "assemble/frame_fields.hpp"
#include "assemble/sequencer.hpp"
#include "assemble/turn_tracker.hpp"

namespace headrace {

/// Assembles frames that vary in length, whose packets say where a frame starts or ends but not
/// where they belong in it. A packet's position depends on all those before it, so a Sequencer puts
/// them in order first, and only one frame is open at a time.
///
/// A frame is complete if no packet is lost within it, and both its start and its end are known. A
/// frame that fills its shape needs neither, as long as no frame has been longer. docs/framing.md
/// has the rules as users see them.
class DelimitedAssembler final : public RunAssembler, private Sequencer::Receiver {
 public:
  DelimitedAssembler(AssemblyRules rules, FrameSink& sink);
  DelimitedAssembler(DelimitedAssembler&&) = delete;

  bool add_coalesced(Fragment& coalesced, bool may_wait) override;
  void advance(std::uint16_t /*port*/, Time time) override { advance(time); }
  void advance(Time time) override { sequencer_.advance(time); }
  void end(std::uint16_t /*port*/) override {}
  void finish() override { advance(Time::max()); }
  [[nodiscard]] AssemblyCounters counters() const override { return counters_; }
  void stop_opening_frames() override { opens_frames_ = false; }
  [[nodiscard]] bool has_open_frames() const override { return is_open_; }
  [[nodiscard]] std::unique_ptr<RunAssembler> next_run(const NextRun& run) const override;

 private:
  struct OpenFrame {
    SlotIndex slot = 0;
    Time received;
    bool start_is_known = false;
    bool has_loss = false;
    /// False once the positions of further packets are unknown. They are then not copied.
    bool places = true;
    std::uint32_t position = 0;
    std::uint32_t packet_bytes = 0;  ///< The size of all its payloads so far, or 0 if they differ.
    Coverage coverage;
    std::vector<std::uint64_t> agreed;
  };

  struct ClosedFrame {
    SlotIndex slot;
    FrameInfo info;  ///< Its `missing` is empty if it is complete.
  };

  void take(Fragment packets, Lifetime lifetime) override;
  void note_loss(std::uint64_t packets) override { lost_ += packets; }
  void note_doubt() override;
  void note_silence() override;
  void note_restart() override;

  [[nodiscard]] bool tests(Boundary::Test test) const {
    return rules_.starts_frame && rules_.starts_frame->test == test;
  }
  [[nodiscard]] bool only_angle_shows_order() const {
    return tests(Boundary::Test::falls) && rules_.numbering.counts == Numbering::Counts::nothing;
  }
  [[nodiscard]] std::uint64_t angle_of(const Fragment& packets) const {
    return rules_.starts_frame ? packets.kept[rules_.starts_frame->field] : 0;
  }
  [[nodiscard]] bool is_first_of_run(const Fragment& packets) const;
  [[nodiscard]] bool meets(const std::optional<Boundary>& boundary,
                           const std::uint64_t* fields) const;
  /// Takes as many of the packets as lie in one frame, and returns their number.
  std::uint16_t take_run(const Fragment& packets, Lifetime lifetime);
  /// Counts the first of the packets as late if it belongs to the frame that has just closed.
  bool take_late(const Fragment& packets);
  /// Opens, closes or marks the frame as the first of these packets calls for.
  void prepare_for(const Fragment& packets);
  void open(const Fragment& packets, bool start_is_known);
  void bridge_loss(std::uint64_t packets);
  /// Notes one packet's fields, and returns whether it ends its frame.
  bool follow(const std::uint64_t* fields);
  [[nodiscard]] bool agrees(const std::uint64_t* fields) const;
  void place(Fragment packets, Lifetime lifetime);
  void spoil(bool& warned, const std::string& why);
  void explain(std::uint64_t id, bool& warned, const std::string& why);
  void close(bool end_is_known);
  void hand_over_closed();

  AssemblyRules rules_;
  FrameSink& sink_;
  AssemblyCounters counters_;
  Sequencer sequencer_;
  std::uint32_t first_restarts_ = 0;
  /// The counter of the packet after an earlier assembler's last, if that one ended a frame.
  std::optional<std::uint64_t> known_start_;
  bool opens_frames_ = true;
  bool is_open_ = false;
  OpenFrame frame_;
  // A turn whose packets have no counter waits here for a few more, in case one of its own is late.
  std::optional<ClosedFrame> closed_;
  FrameFields fields_;
  TurnTracker turn_;
  std::uint64_t next_id_ = 0;
  std::uint64_t lost_ = 0;  // The packets that are lost just before the next one.
  bool after_end_ = false;  // The latest packet ended a frame.
  bool run_has_begun_ = false;
  std::optional<std::uint64_t> previous_;  // The latest value of the field in `starts_frame`.
  struct {
    bool too_long = false;
    bool disagreement = false;
    bool disorder = false;
  } warned_;
};

}  // namespace headrace
