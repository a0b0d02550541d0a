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

/// A frame's place in the order of leaving. A run is the stream between two restarts.
struct FrameKey {
  std::uint32_t run = 0;
  std::int64_t number = 0;

  auto operator<=>(const FrameKey&) const = default;
};

/// The open frames: what each holds, and when it closes. Ids are unwrapped and trusted by now.
class FrameTable {
 public:
  enum class Fit : std::uint8_t {
    free,               ///< The bytes can be placed.
    taken,              ///< They were placed before.
    closed_without_it,  ///< The frame closed without them.
    too_late,           ///< It closed too long ago to tell.
  };

  FrameTable(const AssemblyRules& rules, FrameSink& sink);

  [[nodiscard]] Fit fit(FrameKey key, const Fragment& fragment);
  /// The fragment fits. `id` is what the frame is called if it is the first to leave in its run.
  /// Returns whether it opened or completed a frame.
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
    std::vector<std::uint64_t> kept;  // Of the packet that comes first in the frame.
    std::uint32_t kept_from = 0;
  };
  /// Frames that closed lately with bytes missing.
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
  std::int64_t min_step_ = 0;  // The shortest seen, where steps are uneven.
  std::vector<OpenFrame> frames_;
  std::vector<OpenFrame*> unused_;
  std::deque<OpenFrame*> order_;
  OpenFrame* recent_ = nullptr;
  std::optional<FrameKey> last_closed_;
  Time last_closed_packet_;
  std::uint64_t last_id_ = 0;
  std::int64_t first_number_ = 0;  // Of the first frame that closed in this run.
  std::deque<ClosedWithHoles> closed_with_holes_;
  std::deque<std::uint64_t> skipped_ids_;
  FrameCounts counts_;
  std::uint32_t fullest_incomplete_ = 0;
};

}  // namespace headrace
