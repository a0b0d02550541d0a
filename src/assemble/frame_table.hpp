#pragma once

#include <compare>
#include <cstdint>
#include <deque>
#include <optional>
#include <vector>

#include "assemble/coverage.hpp"
#include "assemble/frame_sink.hpp"
#include "core/ledger.hpp"

namespace headrace {

/// Orders frames as they close: by run, which is the stream between two restarts, and then by
/// number.
struct FrameKey {
  std::uint32_t run = 0;
  std::int64_t number = 0;

  auto operator<=>(const FrameKey&) const = default;
};

/// Keeps the open frames, records which bytes each has, and decides when each closes. The assembler
/// has already unwrapped and checked the ids that it gets.
///
/// Frames close strictly in the order of their keys, and a closed frame never opens again. Each is
/// counted once, as complete or incomplete, and goes to the sink's `deliver` or `discard`. Where
/// ids have a fixed step, those skipped within a run count as missing. A slot is always free for
/// the next fragment, because `place` closes the oldest frame when it has used the last slot.
class FrameTable {
 public:
  enum class Fit : std::uint8_t {
    free,               ///< The bytes can be placed.
    taken,              ///< The bytes were placed before.
    closed_without_it,  ///< The frame closed while these bytes were missing.
    too_late,           ///< The frame closed too long ago to know which.
  };

  FrameTable(const AssemblyRules& rules, FrameSink& sink);

  [[nodiscard]] Fit fit(FrameKey key, const Fragment& fragment);
  /// `fit` must have returned `free`. `id` becomes the frame's id if it is the first of its run to
  /// close; later ids are counted on from there. Returns whether a frame was opened or completed.
  bool place(FrameKey key, std::uint64_t id, const Fragment& fragment, Lifetime lifetime);

  /// Closes the frames that are complete and next in order, that `slowest` (the live port that is
  /// furthest behind) has passed by a window, or that have timed out by `clock`.
  void close_ready(std::optional<FrameKey> slowest, Time clock);
  void close_all();
  /// The sender has used this id for something other than a frame, so it is not missing.
  void skip_id(std::uint64_t id);

  [[nodiscard]] bool is_open(FrameKey key) { return find(key) != nullptr; }
  [[nodiscard]] std::size_t open_frames() const { return order_.size(); }
  [[nodiscard]] const std::optional<FrameKey>& last_closed() const { return last_closed_; }
  [[nodiscard]] const FrameCounts& counts() const { return counts_; }
  [[nodiscard]] std::uint32_t fullest_incomplete() const { return fullest_incomplete_; }

 private:
  struct OpenFrame {
    FrameKey key;
    std::uint64_t id = 0;
    SlotIndex slot = 0;
    std::uint32_t packets = 0;
    Time first_packet;
    Time latest_packet;
    Coverage coverage;
    Coverage flagged;
    std::vector<std::uint64_t> kept;  // The kept fields of the packet with the lowest position.
    std::uint32_t kept_from = 0;
  };
  /// A range of frames that closed recently with bytes missing, or were never seen.
  struct ClosedWithHoles {
    FrameKey first;
    FrameKey last;
    Coverage arrived;
  };

  OpenFrame* find(FrameKey key);
  OpenFrame& open(FrameKey key, std::uint64_t id, Time time);
  [[nodiscard]] bool follows_last(FrameKey key) const;
  [[nodiscard]] bool oldest_passed_by(FrameKey slowest, std::uint32_t frames) const;
  [[nodiscard]] bool oldest_ready(std::optional<FrameKey> slowest, Time clock) const;
  [[nodiscard]] bool oldest_may_be_outlier() const;
  void close_oldest();
  std::uint64_t missing_before(std::uint64_t id, std::int64_t gap);
  void remember(ClosedWithHoles closed);

  AssemblyRules rules_;
  FrameSink& sink_;
  std::int64_t step_;          // 0 for uneven steps.
  std::int64_t min_step_ = 0;  // The shortest step seen, where steps are uneven.
  std::vector<OpenFrame> frames_;
  std::vector<OpenFrame*> unused_;
  std::deque<OpenFrame*> order_;
  OpenFrame* recent_ = nullptr;
  std::optional<FrameKey> last_closed_;
  Time last_closed_packet_;
  std::uint64_t last_id_ = 0;
  std::int64_t first_number_ = 0;  // The number of the first frame that closed in this run.
  std::deque<ClosedWithHoles> closed_with_holes_;
  std::deque<std::uint64_t> skipped_ids_;
  FrameCounts counts_;
  std::uint32_t fullest_incomplete_ = 0;
};

}  // namespace headrace
