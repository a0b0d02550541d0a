#pragma once

#include <cstdint>
#include <deque>
#include <limits>
#include <optional>

#include "core/bytes.hpp"

namespace headrace {

/// The matching counts time in seconds, as it must interpolate, and a peer's times may be anything.
using Seconds = double;
inline constexpr Seconds kNever = std::numeric_limits<Seconds>::infinity();

/// What the matching knows of one part.
struct PartMark {
  std::uint64_t id = 0;
  Seconds time = 0;        ///< On the relay's clock.
  Seconds arrived = 0;     ///< On the joiner's clock.
  std::uint64_t gaps = 0;  ///< How many frames the relay had lost before it.
  bool leapt = false;      ///< Its id has risen by far more than the time since the last explains.
};

/// A place in the joined stream.
struct JoinedPosition {
  std::uint64_t run = 0;
  Wide id = 0;

  bool operator==(const JoinedPosition&) const = default;
  bool operator<(const JoinedPosition& other) const {
    return run != other.run ? run < other.run : id < other.id;
  }
};

/// One relay's parts between two restarts, of the sender or of the relay. Their ids rise.
struct RelayRun {
  std::uint64_t relay_id = 0;
  std::uint32_t restarts = 0;
  /// The number of the sender's run, as far as ids and restart counts alone can tell it.
  std::uint64_t ordinal = 0;
  /// Whether the relay took the run's start for a restart, and the join has yet to place it.
  bool restarted = false;
  Seconds began = 0;
  std::deque<PartMark> marks;
  std::size_t taken = 0;  ///< The marks before this one are of parts that have gone.
  /// Where id 0 of this run lies in the joined stream, or last lay if it is not `anchored`.
  std::optional<JoinedPosition> anchor;
  bool anchored = false;
  /// Sums over the latest steps from one part to the next, apart from leaps.
  Seconds time_passed = 0;
  double ids_passed = 0;
  double steps = 0;

  [[nodiscard]] Seconds per_id() const { return steps > 0 ? time_passed / ids_passed : 0; }
};

/// The parts that one relay has given: those that wait, and a bounded number that have gone.
class PartHistory {
 public:
  /// The exposure with a given counter value that is nearest to a given time.
  struct Nearest {
    const RelayRun* run = nullptr;
    Wide id = 0;
    Seconds time = 0;
    bool extrapolated = false;  ///< No parts of its run lie on both sides of it.
    Seconds error = kNever;     ///< How far it is from that time.
    Seconds rival = kNever;     ///< How far the next nearest is.

    [[nodiscard]] bool is(const RelayRun* other_run, Wide other_id) const {
      return run == other_run && id == other_id;
    }
  };
  struct Counter {
    std::uint64_t period = 0;
    bool period_known = true;
  };

  [[nodiscard]] std::deque<RelayRun>& runs() { return runs_; }
  [[nodiscard]] const std::deque<RelayRun>& runs() const { return runs_; }
  /// The index of the run with the oldest part that waits.
  [[nodiscard]] std::size_t current() const { return current_; }
  [[nodiscard]] bool has_head() const { return current_ < runs_.size() && waits_in(run()); }
  [[nodiscard]] RelayRun& run() { return runs_[current_]; }
  [[nodiscard]] const RelayRun& run() const { return runs_[current_]; }
  /// The oldest part that waits.
  [[nodiscard]] const PartMark& head() const { return run().marks[run().taken]; }

  void begin_run(RelayRun run);
  void push(PartMark mark);
  /// Takes the head away. With `forget`, it does not stay in the history either.
  void pop(bool forget = false);

  /// Looks among the parts, between them, and for up to `reach` beyond each run's ends, but not
  /// within `pause` of the runs before and after a restart.
  [[nodiscard]] Nearest nearest(std::uint64_t id, Seconds time, Counter counter, Seconds reach,
                                Seconds pause) const;
  /// Updates `turn` from the latest parts.
  void measure_turn(Counter counter);
  /// The shortest time in which the counter has been seen to come round.
  [[nodiscard]] Seconds turn() const { return turn_; }

 private:
  static bool waits_in(const RelayRun& run) { return run.taken < run.marks.size(); }
  void forget_oldest();

  std::deque<RelayRun> runs_;
  std::size_t current_ = 0;
  std::size_t gone_ = 0;  // How many of the marks are of parts that have gone.
  Seconds turn_ = kNever;
  Seconds shortest_turn_ = kNever;
};

}  // namespace headrace
