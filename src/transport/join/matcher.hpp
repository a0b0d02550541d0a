#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <span>
#include <vector>

#include "core/stream_origin.hpp"
#include "headrace/types.hpp"
#include "transport/join/part_history.hpp"

namespace headrace {

/// Decides which parts belong to one exposure, and in which order frames leave. It has no clock and
/// does no I/O. It takes each relay's parts in order, so the caller keeps their bytes in a queue.
///
/// A relay's *head* is its oldest part that waits. A relay's run is *anchored* once it is known in
/// which run of the joined stream it lies, and by how many turns of the counter its ids are off.
/// Anchored heads are merged by position. A head is *loose* until then.
///
/// Streams that are not `timed` are anchored by their restart counts. For the others, ids and
/// counts prove nothing, since a relay may have missed a restart or a turn. A part then belongs
/// with the other relay's exposure of the same counter value that is clearly the nearest in time.
/// An anchor only orders parts, and may be a guess. What keeps a frame right is the check before it
/// leaves: either its parts lie as far apart in time as those of the frame before, or they must be
/// found to be each other's nearest. If they are not, the later one loses its anchor.
///
/// Times are compared in two ways: as the relays' clocks give them, and less each relay's *lag*,
/// which is the least by which its times have trailed their arrival here. The first way is exact if
/// the clocks agree, and the second is roughly right if they do not. A module may also send later
/// than the others. Its *trail* is measured whenever it is joined, and serves only to order heads.
class Matcher {
 public:
  enum class Presence : std::uint8_t { down, connected, over };
  enum class Fate : std::uint8_t { joined, late, unmatched };
  /// Why a part was not joined, or with `far_apart`, why it may have been joined wrongly.
  enum class Cause : std::uint8_t { late, ambiguous, unrelated, wild, other_run, far_apart };

  /// What becomes of the heads of some relays.
  struct Step {
    Fate fate = Fate::joined;
    std::uint64_t relays = 0;  ///< A bit for each.
    // These describe a joined frame.
    std::uint64_t id = 0;
    std::uint32_t restarts = 0;
    std::uint64_t gaps = 0;  ///< How many exposures before it no relay has given.
  };

  /// `explain` is called once for each relay and cause.
  Matcher(std::size_t relays, Seconds timeout, std::function<void(std::size_t, Cause)> explain);

  /// Gives the origin of the joined stream. It must come before the first part.
  void describe(const StreamOrigin& origin);
  /// `gaps` has the relay's count of lost frames before each of `frames`.
  void add(std::size_t relay, std::uint64_t relay_id, std::span<const FrameInfo> frames,
           std::span<const std::uint64_t> gaps, Seconds now);
  void set_presence(std::size_t relay, Presence presence, Seconds now);
  /// A relay is full if the parts that wait have used up its credit, or will soon.
  void set_full(std::size_t relay, bool full);
  /// Notes that a step has been held up until now. Its relays had no credit for their next parts.
  void resume(const Step& step, Seconds now);

  /// Returns nothing if it must wait: for more parts, or until `deadline`.
  std::optional<Step> next(Seconds now);
  [[nodiscard]] Seconds deadline() const { return deadline_; }
  [[nodiscard]] bool empty() const;
  /// Returns the gaps of the whole stream, given each relay's count at its end.
  [[nodiscard]] std::uint64_t gaps_at_end(std::span<const std::uint64_t> gaps) const;

 private:
  struct Lane {
    void measure_lag(Seconds seen, bool complete, Seconds before_drift);

    PartHistory parts;
    std::size_t index = 0;
    Presence presence = Presence::down;
    Seconds down_since = -kNever;
    bool full = false;
    bool stalled = false;      // It has timed out, and given nothing since.
    bool started = false;      // It has given a part since it was last lost.
    Seconds active = -kNever;  // A part is awaited from this time at the earliest.
    Seconds lag = 0;
    bool gave_complete_frame = false;
    std::optional<Seconds> trail;  // By how much its module sent later, when it was last joined.
    Seconds first_arrival = 0;     // These three are of the present relay id.
    Seconds last_arrival = 0;
    std::uint64_t batches = 0;
    std::uint64_t gaps_counted = 0;
    std::uint64_t dropped = 0;  // Parts dropped since the last frame, which may lie beyond it.
    std::optional<JoinedPosition> given;      // Of its last part that was joined.
    std::optional<std::uint64_t> taken_from;  // The relay id of the last part that has gone.
    std::optional<std::uint64_t> joined_run;  // Where it was last anchored.
    int strikes = 0;                          // How often the head has lost its anchor.
    bool doubted = false;                     // The head's times were ambiguous.
    std::size_t wild = 0;                     // How many heads are to be dropped as wild.
    unsigned explained = 0;

    [[nodiscard]] bool is_anchored() const { return parts.has_head() && parts.run().anchored; }
    [[nodiscard]] bool is_loose() const { return parts.has_head() && !parts.run().anchored; }
    [[nodiscard]] JoinedPosition position() const;
    [[nodiscard]] Seconds time() const { return parts.head().time + lag; }
    /// Puts the heads of modules that trail one another in the order of their exposures.
    [[nodiscard]] Seconds exposed() const { return exposed_at(parts.head().time); }
    [[nodiscard]] Seconds exposed_at(Seconds own) const { return own + lag - trail.value_or(0); }
  };
  /// How two relays' parts were related when they were last joined.
  struct Link {
    std::uint64_t first_relay_id = 0;
    std::uint64_t second_relay_id = 0;
    Seconds first_began = kNever;
    Seconds second_began = kNever;
    std::uint64_t id_difference = 0;
    Seconds time_difference = 0;
    Seconds time = 0;
    std::uint64_t frames = 0;
  };
  /// Where a head lies among another relay's parts.
  struct Verdict {
    enum class Kind : std::uint8_t { nowhere, ambiguous, pending, found };
    Kind kind = Kind::nowhere;
    PartHistory::Nearest where;
    const Lane* in = nullptr;
    Seconds until = kNever;  // When it stops being pending.
  };
  enum class Check : std::uint8_t { passed, failed, pending };

  // These are in matcher.cpp.
  void begin_run(Lane& lane, std::uint64_t relay_id, const FrameInfo& first, Seconds time);
  [[nodiscard]] std::uint64_t ordinal_after(const RelayRun& before, const RelayRun& run,
                                            std::uint64_t id) const;
  /// Returns nothing if it has to wait, or has changed an anchor and set `again_`.
  std::optional<Step> try_next();
  std::optional<Step> drop_if_late(Lane& lane);
  /// Returns whether it has taken the head's anchor away, which it does once.
  bool loosen(Lane& lane);
  [[nodiscard]] bool is_out_of_order(const Lane& lowest) const;
  [[nodiscard]] bool goes_before(const Lane& loose, const Lane& lowest) const;
  [[nodiscard]] bool has_leapt(const Lane& lane) const;
  void look_for_wild_ids(Lane& lane);
  std::optional<Step> settle(Lane& loose);
  bool awaits_second_part(const Lane& loose);
  [[nodiscard]] bool has_missed_restart(const Lane& other, const Lane& loose) const;
  [[nodiscard]] std::optional<JoinedPosition> continuation_of(const Lane& loose) const;
  void anchor(Lane& lane, JoinedPosition zero);
  /// Whether a frame whose first part arrived then must still wait for any relay.
  bool awaits_any(Seconds arrived, const Lane& first);
  [[nodiscard]] Seconds patience_for(const Lane& lane, Seconds arrived, const Lane& first) const;
  std::optional<Step> join_at(JoinedPosition position);
  void begin_joined_run(JoinedPosition position, const Lane& first);
  void count_gaps(JoinedPosition position);
  [[nodiscard]] std::uint64_t most_dropped() const;
  void warn_of_made_parts(JoinedPosition position);
  void take(Lane& lane, bool forget = false);
  Step drop(Lane& lane, Cause cause);
  void explain(Lane& lane, Cause cause);
  [[nodiscard]] Seconds last_exposed() const { return lanes_[last_lane_].exposed_at(last_time_); }
  [[nodiscard]] bool follows_pause(const Lane& lane) const {
    return last_ && lane.exposed() > last_exposed() + reach_;
  }

  // These are in matcher_times.cpp.
  [[nodiscard]] PartHistory::Nearest nearest(const Lane& in, std::uint64_t id, Seconds time) const;
  [[nodiscard]] Verdict locate(const Lane& from, const Lane& in) const;
  [[nodiscard]] Verdict await_rivals(Verdict verdict, const Lane& from, const Lane& in) const;
  [[nodiscard]] bool is_credible(const Verdict& offer, const Lane& lane) const;
  [[nodiscard]] Verdict best_place(const Lane& lane) const;
  /// Anchors a loose head if it can. Returns false if it has to wait to know.
  bool place(Lane& lane);
  void place_by_guess(Lane& lane);
  void measure_trails(JoinedPosition position);
  Check check(Lane& first, Lane& second);
  Check check_anew(Lane& first, Lane& second);
  [[nodiscard]] Seconds tolerance(const Lane& lane) const;
  [[nodiscard]] bool under_pressure() const { return full_ > 0 && !origin_.waits; }

  /// Under pressure, nothing is awaited for longer. A relay drops what has waited 100 ms for
  /// credit.
  static constexpr Seconds kGrace = 0.04;

  Seconds timeout_;
  Seconds reach_;  // Parts that lie further apart in time are never joined.
  std::function<void(std::size_t, Cause)> explain_;
  StreamOrigin origin_;
  std::vector<Lane> lanes_;
  std::vector<Link> links_;
  std::size_t full_ = 0;
  Seconds first_arrival_ = kNever;
  Seconds now_ = 0;
  Seconds deadline_ = kNever;
  bool again_ = false;
  std::optional<std::uint64_t> newest_run_;
  std::optional<JoinedPosition> last_;  // Of the last joined frame.
  Seconds last_time_ = 0;
  std::size_t last_lane_ = 0;
  Wide shift_ = 0;  // From positions to ids.
  std::uint32_t restarts_ = 0;
  std::uint64_t gaps_ = 0;
};

}  // namespace headrace
