#pragma once

#include <cstdint>
#include <deque>
#include <optional>
#include <vector>

#include "assemble/coverage.hpp"
#include "assemble/frame_key.hpp"
#include "assemble/frame_sink.hpp"
#include "assemble/sender_table.hpp"
#include "core/ledger.hpp"

namespace headrace {

/// A time of at least `timeout` in which a port had no packet.
struct Silence {
  Time from = Time::min();
  Time until = Time::min();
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

  /// A complete frame that waits only because it has no closed frame to follow.
  struct FirstFrame {
    FrameKey key;
    std::uint64_t id;
    Time latest_packet;
    bool shared_anew;  ///< Several senders share it, and one of them is new.
    bool gaps_follow;  ///< Ids are missing between it and the newest open frame.
  };

  /// The frames of run 0 get `first_restarts`.
  FrameTable(const AssemblyRules& rules, FrameSink& sink, SenderTable& senders,
             std::uint32_t first_restarts);

  /// `silence` is the latest on the fragment's port. Frames from before it are closed to that port,
  /// even while they are open to others.
  [[nodiscard]] Fit fit(FrameKey key, const Fragment& fragment, const Silence& silence);
  /// Whether the fragment has its frame's values in the agreed fields. If not, this warns.
  [[nodiscard]] bool agrees(FrameKey key, const Fragment& fragment);
  /// `fit` must have returned `free`. `id` becomes the frame's id if it is the first of its run to
  /// close; later ids are counted on from there. Returns whether a frame was opened or filled.
  /// `straddled` is how many bytes of the fragment's packet lie in earlier frames.
  bool place(FrameKey key, std::uint64_t id, const Fragment& fragment, SenderIndex sender,
             Lifetime lifetime, std::uint32_t straddled = 0);

  /// Whether `key` closed last, and no frame is open or announced.
  [[nodiscard]] bool is_idle_after(FrameKey key) const {
    return order_.empty() && notices_.empty() && last_closed_ == key;
  }
  /// Delivers the next frames, which the fragment fills exactly. `is_idle_after` must be true.
  void deliver_whole(FrameKey after, const Fragment& payloads);

  // These do nothing to a frame that is not open.
  /// Makes the frame's bytes from `valid_bytes` on count as missing, whether or not they arrive.
  void limit(FrameKey key, std::uint32_t valid_bytes);
  void apply_notice(FrameKey key, const Fragment& notice);
  /// Limits all the frames from `first` to `last` to no bytes.
  void refuse(FrameKey first, FrameKey last);
  /// A doubted frame waits for the window even when it is full, since later packets may refute it.
  void set_doubted(FrameKey key, bool doubted);
  void note_new_sender(FrameKey key);
  [[nodiscard]] bool is_doubted(FrameKey key);
  void note_overlap(FrameKey key, SenderIndex sender);
  /// If the frame has one packet and would have timed out by `clock`, this drops it uncounted, so
  /// that the frame can begin afresh, and returns the header of its one packet.
  std::optional<Fragment> evict_outlier(FrameKey key, Time clock);

  /// Gives the open frames that began at `since` or later to a new run, in which `from` is `to`.
  void move_frames(Time since, FrameKey from, FrameKey to);

  /// Applies a notice to the frame with its id, when that frame opens.
  void keep_notice(const Fragment& notice);

  /// Closes the frames that are complete and next in order, that `slowest` (the live port that is
  /// furthest behind) has passed by a window, or that have timed out by `clock`.
  void close_ready(std::optional<FrameKey> slowest, Time clock);
  /// The oldest frame, if it is such a one: the first of its run, or the first after a silence.
  [[nodiscard]] std::optional<FirstFrame> first_frame() const;
  void close_oldest();
  void close_all();
  /// The sender has used this id for something other than a frame, so it is not missing.
  void skip_id(std::uint64_t id);

  [[nodiscard]] bool is_open(FrameKey key) { return find(key) != nullptr; }
  [[nodiscard]] std::size_t open_frames() const { return order_.size(); }
  [[nodiscard]] const std::optional<FrameKey>& last_closed() const { return last_closed_; }
  [[nodiscard]] std::optional<FrameKey> newest() const {
    return order_.empty() ? last_closed_ : order_.back()->key;
  }
  [[nodiscard]] const FrameCounts& counts() const { return counts_; }
  [[nodiscard]] std::uint32_t fullest_incomplete() const { return fullest_incomplete_; }

 private:
  struct OpenFrame {
    FrameKey key;
    std::uint64_t id = 0;
    SlotIndex slot = 0;
    std::uint32_t packets = 0;
    Fragment first;  // The header of the packet that opened it.
    Time latest_packet;
    Coverage coverage;
    Coverage flagged;
    std::optional<std::uint32_t> valid_bytes;
    FrameSenders senders;
    bool doubted = false;
    std::uint32_t length = 0;  // It is kUnknownLength while the frame awaits its end.
    FrameFields fields;
    std::vector<std::uint64_t> agreed;
  };
  struct KeptNotice {
    Fragment notice;
    std::vector<std::uint64_t> fields;
  };
  static constexpr std::uint32_t kUnknownLength = UINT32_MAX;
  /// A range of frames that closed recently with bytes missing, or were never seen.
  struct ClosedWithHoles {
    FrameKey first;
    FrameKey last;
    Coverage arrived;
  };

  OpenFrame* find(FrameKey key);
  /// Notes and copies bytes that lie back to back in the frame.
  void fill(OpenFrame& frame, const Fragment& range, Lifetime lifetime);
  OpenFrame& open(FrameKey key, std::uint64_t id, const Fragment& fragment);
  [[nodiscard]] bool ends_silence(const OpenFrame& frame) const {
    return frame.first.time >= last_closed_packet_ + rules_.timeout;
  }
  void apply_kept_notices(const OpenFrame& frame);
  [[nodiscard]] static bool is_full(const OpenFrame& frame) {
    return frame.coverage.prefix() >= frame.length;
  }
  /// Whether nothing that is still to come could change the oldest frame.
  [[nodiscard]] bool oldest_settled(const FrameSenders& senders) const;
  [[nodiscard]] bool follows_last(FrameKey key) const;
  [[nodiscard]] bool oldest_passed_by(FrameKey slowest, std::uint32_t frames) const;
  [[nodiscard]] bool oldest_ready(std::optional<FrameKey> slowest, Time clock) const;
  [[nodiscard]] bool oldest_may_be_outlier() const;
  void drop_invalid_bytes(OpenFrame& frame);
  std::uint64_t missing_before(std::uint64_t id, std::int64_t gap);
  void remember(ClosedWithHoles closed);

  AssemblyRules rules_;
  FrameSink& sink_;
  SenderTable& senders_;
  std::uint32_t first_restarts_;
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
  std::deque<KeptNotice> notices_;
  std::vector<bool> warned_of_field_;
  FrameCounts counts_;
  std::uint32_t fullest_incomplete_ = 0;
};

}  // namespace headrace
