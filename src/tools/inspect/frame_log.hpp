// Records the pattern and timing of the losses and restarts that a layout reports. Real ones take
// time and fall anywhere, while those that a wrong layout invents take none, or repeat exactly.
#pragma once

#include <optional>
#include <vector>

#include "core/clock.hpp"
#include "headrace/types.hpp"

namespace headrace::inspect {

/// What the frames of a trial show. The frames at either end of a run do not count as damaged,
/// since a capture starts and stops anywhere.
struct Faults {
  std::uint64_t frames = 0;
  std::uint64_t hole_bytes = 0;
  /// The part of `hole_bytes` that lies between complete frames, which no skew of ports explains.
  std::uint64_t enclosed_hole_bytes = 0;
  /// How many frames have holes, and how many of those only start late or only stop early.
  std::uint64_t damaged = 0;
  std::uint64_t start_late = 0;
  std::uint64_t stop_early = 0;
  /// The bytes that no frame received, and those of them that are at neither end of the frame.
  std::uint64_t never_filled = 0;
  std::uint64_t never_filled_inside = 0;
  /// The skipped ids for whose frames the capture's clock leaves no time.
  double timeless_missing = 0;
  /// Whether those gaps recur at a power of two, as they do where an id is really several fields.
  bool gaps_recur = false;
  std::uint64_t restarts_without_pause = 0;
};

class FrameLog {
 public:
  /// `step` is the difference between the ids of consecutive frames, or 0 if that is uneven.
  explicit FrameLog(std::uint64_t step) : step_(step) {}

  /// Takes every frame that closes, whether complete or not.
  void add(const FrameInfo& frame);
  [[nodiscard]] Faults faults() const;

 private:
  /// A restart, or a gap in the ids.
  struct Break {
    std::uint64_t skipped;  ///< 0 for a restart.
    std::uint64_t id;
    Duration wait;
  };

  void note_break(const FrameInfo& before, const FrameInfo& frame);

  std::uint64_t step_;
  Faults faults_;
  std::optional<FrameInfo> previous_;
  std::uint64_t previous_holes_ = 0;  // They count once another frame of the run has followed.
  std::optional<std::uint64_t> holes_since_complete_;
  std::vector<ByteRange> never_filled_;
  std::vector<Break> breaks_;
  // The time between frames that follow each other, and how many such pairs there are.
  double seconds_ = 0;
  std::uint64_t intervals_ = 0;
};

}  // namespace headrace::inspect
