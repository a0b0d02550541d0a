#pragma once

#include <cstdint>
#include <deque>
#include <functional>
#include <optional>
#include <vector>

#include "assemble/digests.hpp"
#include "assemble/frame_assembler.hpp"
#include "assemble/frame_table.hpp"
#include "assemble/held_packets.hpp"
#include "assemble/resync_candidate.hpp"
#include "assemble/sender_run.hpp"
#include "assemble/sender_table.hpp"

namespace headrace {

/// Assembles frames of one size, by following the ids on each port.
///
/// It guarantees the following for any input:
/// - No byte of a frame is written twice, and a frame is complete only if all its bytes arrived.
/// - No frame holds packets from both sides of a silence of `rules.timeout`.
/// - Frames close in the order of their run and then their unwrapped id.
/// - At most `rules.slots` frames are open at once.
///
/// Without an epoch in the header, restarts are inferred from the ids, and that can go wrong.
/// docs/assembly.md gives the rules, and docs/design/restart-detection.md their reasons and limits.
class Assembler final : public RunAssembler {
 public:
  Assembler(const AssemblyRules& rules, FrameSink& sink, const NextRun& run = {});

  /// With `may_wait`, this returns false and takes nothing if the fragment's port has to wait for
  /// another port; the caller offers the fragment again later. Without `may_wait`, it always takes
  /// the fragment, and the packets of a port that lags may then be late.
  bool add(const Fragment& fragment, bool may_wait = false);

  bool add_coalesced(Fragment& coalesced, bool may_wait) override;
  void advance(std::uint16_t port, Time time) override;
  void advance(Time time) override;
  void end(std::uint16_t port) override;
  void finish() override;
  [[nodiscard]] AssemblyCounters counters() const override;
  void stop_opening_frames() override { last_frame_ = table_.newest().value_or(kBeforeAll); }
  [[nodiscard]] bool has_open_frames() const override { return table_.open_frames() > 0; }
  [[nodiscard]] std::unique_ptr<RunAssembler> next_run(const NextRun& run) const override {
    return std::make_unique<Assembler>(rules_, sink_, run);
  }

 private:
  static constexpr FrameKey kBeforeAll{0, INT64_MIN};

  struct Port {
    std::uint32_t run = 0;
    /// The furthest id that two consecutive packets have both reached, so that one corrupt id
    /// cannot move it.
    std::optional<UnwrappedId> progress;
    /// The id of the latest packet that counted towards `progress`.
    UnwrappedId previous;
    /// False after `timeout` without a placed packet. Frames do not wait for such a port.
    bool live = false;
    bool ended = false;
    bool held_back = false;  ///< Its next packet waits for another port to make progress.
    Time last_placed;
    Time last_heard = Time::min();
    Time last_progressed;
    Time clock;
    /// The time of its first packet, while that waits for the other ports to come as far.
    std::optional<Time> joins_at;
    Silence silence;
    /// The frames in which it has stepped back to fill holes, since it last went forwards.
    std::optional<std::pair<FrameKey, FrameKey>> revisited;
    std::vector<ResyncCandidate> candidates;
    PortCounters counters;

    /// Makes frames wait for this port until `timeout` after `time`, wherever its ids resume.
    void become_live(Time time) {
      live = true;
      last_placed = time;
      progress.reset();
    }
  };
  /// An unwrapped id, with the run that it is counted in.
  struct RunPosition {
    SenderRun* run;
    std::int64_t index;

    [[nodiscard]] FrameKey key() const { return {run->number(), index}; }
    [[nodiscard]] FrameKey frame() const { return run->frame_at(index); }
  };
  /// What is known of a packet whose bytes cannot be placed.
  struct Overlap {
    SenderIndex sender;
    std::optional<Digests::Original> original;
    bool goes_back = false;  ///< Its own sender has been well past it.
    bool foreign = false;    ///< Another sender supplied these bytes, in this run.
    bool conflicts = false;  ///< It differs from them, and no silence explains that.

    [[nodiscard]] std::optional<SenderIndex> sender_of_other_data() const {
      return original && !original->same ? std::optional(original->sender) : std::nullopt;
    }
  };
  /// A short packet that may be the last of a stream that counts packets.
  struct LastPacket {
    RunPosition where;
    HeldPackets held;
  };
  /// The state of a stream whose packets are numbered as they arrive.
  struct Arrivals {
    std::uint64_t count = 0;
    std::uint32_t bytes = 0;
    Time latest;
    SenderIndex sender = 0;
  };

  void take_notice(const Fragment& notice);
  bool admit(Port& port, const Fragment& fragment, bool may_wait);
  /// Counts or holds a packet that cannot be placed now.
  void set_aside(Port& port, RunPosition where, const Fragment& fragment, FrameTable::Fit fits,
                 bool late);
  /// The run that a packet with this epoch belongs to, or null for an unknown epoch. This also
  /// moves the port to the newest run once it has had its time to show the restart.
  SenderRun* run_of(Port& port, std::uint64_t epoch);
  [[nodiscard]] RunPosition locate(const Port& port, SenderRun& run, std::uint64_t id) const;
  /// How many frames ahead of the front a single packet may be and still be placed. It grows with
  /// the ports, since frames may go round-robin over them, and a capture's ports appear one by one.
  [[nodiscard]] std::int64_t max_lead() const {
    return std::max(rules_.window, 16U) + std::ssize(ports_);
  }
  [[nodiscard]] bool within_range(const Port& port, RunPosition where) const;
  [[nodiscard]] bool is_certainly_late(const Port& port, RunPosition where) const;
  [[nodiscard]] bool fills_old_frame(const Port& port, RunPosition where, SenderId sender) const;
  [[nodiscard]] bool at_start_of_run(RunPosition where) const;
  [[nodiscard]] std::uint64_t share_of_frame() const { return rules_.frame_bytes / ports_.size(); }
  FrameTable::Fit fit(const Port& port, RunPosition where, Fragment fragment);
  bool must_wait(const Port& port, RunPosition where);
  void place(Port& port, RunPosition where, const Fragment& fragment, Lifetime lifetime);
  bool store(Port& port, RunPosition where, const Fragment& fragment, Lifetime lifetime);
  bool note_progress(Port& port, RunPosition where, std::uint64_t id);
  void close_ready();
  [[nodiscard]] const Port* slowest() const;
  /// How many ids `where` is behind the port's progress, or behind the front if the port has none.
  [[nodiscard]] static std::int64_t age_of(const Port& port, RunPosition where);

  // The short cuts for coalesced fragments are in coalesced.cpp.
  [[nodiscard]] bool is_past_last_frame(const Fragment& fragment);
  bool add_first_packet(Fragment coalesced, bool may_wait);
  /// Returns the fragment's port if that is flowing in the newest run, and no packet is held.
  Port* steady_port(const Fragment& fragment);
  std::uint16_t place_rest_of_frame(const Fragment& coalesced);
  /// Takes the first packets of a stream that counts them, as far as they lie in one open frame.
  std::uint16_t place_counted_packets(const Fragment& coalesced);
  /// Takes the first packets as far as they make whole frames, which then need not be opened.
  std::uint16_t deliver_whole_frames(const Fragment& coalesced);
  /// Locates a fragment whose id is the next from its sender, while nothing is in doubt. It also
  /// gives the fragment the time and the id that `add` would.
  std::optional<RunPosition> next_in_steady_stream(Fragment& fragment);
  /// Moves the port and the sender to the last of such a fragment's packets.
  void move_past(Port& port, RunPosition first, Fragment packets);

  // The functions for clocks, silences and liveness are in timing.cpp.
  void set_clock(Time time);
  /// Decides whether frames wait for a silent port. They do for `timeout` after a restart.
  void update_liveness(Port& port);
  void mark_live(Port& port, Time time);
  [[nodiscard]] bool placed_nothing_lately(const Port& port, Time time) const {
    return time >= port.last_placed + rules_.timeout;
  }
  [[nodiscard]] bool is_silent(const Port& port) const {
    return port.clock >= port.last_heard + rules_.timeout;
  }
  [[nodiscard]] bool others_lag_behind_silence(const Port& port) const;
  [[nodiscard]] bool goes_back_over_pause(const Port& port, RunPosition where, Time time) const;
  [[nodiscard]] bool others_may_have_origin(const Port& port, Time time) const;
  bool waits_for_joining(Port& port, Time time);
  /// Returns whether the port begins with the stream's first ids.
  bool follow_late_start(Port& port, SenderRun& run, const Fragment& fragment);
  void warn_of_short_run(const SenderRun& old, const SenderRun& next);
  void forget_progress_after_outage(Port& port, const Fragment& fragment);
  void watch_narrow_ids();

  // The functions that spare a triggered frame the timeout are in first_frame.cpp.
  /// `passed` is as for `FrameTable::close_ready`.
  [[nodiscard]] bool first_frame_is_due(std::optional<FrameKey> passed) const;
  [[nodiscard]] bool nothing_precedes(const FrameTable::FirstFrame& frame) const;
  /// Whether an acquisition has every frame that it expects, so that no earlier one can exist.
  [[nodiscard]] bool has_expected_frames() const;
  /// The same, for the packets that are held before the first run.
  [[nodiscard]] bool holds_expected_frames(const ResyncCandidate& candidate) const;
  /// What all ports hold for the same position as the candidate.
  [[nodiscard]] std::uint64_t bytes_held_with(const ResyncCandidate& candidate) const;
  /// Whether the candidate consists of whole frames that end a silence, with nothing after them.
  [[nodiscard]] bool is_triggered(const ResyncCandidate& candidate, Time clock) const;

  // The functions for packets that do not fit the stream are in resync.cpp.
  void hold(Port& port, const Fragment& fragment, ResyncCandidate::Kind kind,
            ResyncCandidate::Weight weight, bool after_silence);
  void hold(Port& port, const Fragment& fragment, RunPosition where, FrameTable::Fit fits,
            const Overlap& overlap);
  [[nodiscard]] bool same_candidate(const Fragment& first, const Fragment& second) const;
  void reject_candidates_if(Port& port,
                            const std::function<bool(const ResyncCandidate&)>& predicate);
  void contradict_candidates(Port& port, SenderId sender, bool only_own);
  [[nodiscard]] bool is_lone_frame(const ResyncCandidate& candidate) const;
  [[nodiscard]] bool is_short_run(const ResyncCandidate& candidate) const;
  [[nodiscard]] bool is_seconded(const Port& port, const ResyncCandidate& candidate) const;
  bool accept_candidate_continued_by(const Fragment& fragment, bool fits);
  void resolve_quiet_candidates(Port& port, Time clock);
  void reject_candidate(Port& port, const ResyncCandidate& candidate);
  void place_or_count(Port& port, RunPosition where, const Fragment& fragment, Lifetime lifetime);

  // The functions that act on an accepted candidate are in restart.cpp.
  void accept_candidate(Port& port, std::size_t which);
  /// Counts and removes the packets that may be the old run's, of those that begin a new one.
  void drop_old_packets(Port& port, const ResyncCandidate& candidate,
                        std::vector<Fragment>& fragments);
  /// The existing run in which an accepted candidate continues, or null if it starts a new run.
  SenderRun* run_continued(Port& port, const ResyncCandidate& candidate, std::uint64_t id);
  void begin_run(Port& port, const ResyncCandidate& candidate, std::span<const Fragment> fragments);
  void refuse_revisited(Port& port, std::uint64_t earliest);
  void bring_along(Port& port, std::uint32_t run, std::span<const Fragment> accepted);

  // The functions that tell senders apart are in overlap.cpp.
  void note_sender(const Port& port, const Fragment& fragment);
  void move_sender(SenderIndex index, RunPosition where, const Fragment& fragment, bool behind);
  /// The earlier run that the fragment's sender has yet to finish, or null.
  SenderRun* run_still_sent(const Port& port, const Fragment& fragment);
  void place_in_earlier_run(Port& port, SenderRun& run, const Fragment& fragment);
  FrameKey reached_by_all_senders(FrameKey passed);
  Overlap examine(RunPosition where, const Fragment& fragment, FrameTable::Fit fits);
  bool is_behind_another(RunPosition where, const Fragment& fragment, FrameTable::Fit fits,
                         const Overlap& overlap);
  void count_unplaced(Port& port, RunPosition where, const Fragment& fragment, FrameTable::Fit fits,
                      const Overlap& overlap);
  void take_digests(RunPosition where, const Fragment& fragment, SenderIndex sender,
                    bool regardless);

  // The functions for streams that count packets are in counted.cpp.
  bool add_by_arrival(Port& port, Fragment fragment);
  void warn_of_pause_in_frame();
  /// Counts a packet as malformed if its size is not the expected one, and says whether it did.
  bool has_odd_size(Port& port, std::uint32_t expected, const Fragment& fragment);
  /// Like `has_odd_size`, but holds a packet that may be the stream's last.
  bool divert_odd_size(Port& port, RunPosition where, const Fragment& fragment);
  void refuse_last_packet();
  void place_last_packet();
  /// Whether a packet of a byte stream meets bytes that a frame after its first already has.
  bool overlaps_beyond(FrameKey first, Fragment rest);
  bool place_counted(RunPosition where, const Fragment& fragment, SenderIndex sender,
                     Lifetime lifetime);

  AssemblyRules rules_;
  FrameSink& sink_;
  SenderTable senders_;
  Digests digests_;
  FrameTable table_;
  std::uint64_t expected_frames_;
  std::optional<FrameKey> last_frame_;  // No later frame may open.
  std::int64_t late_horizon_;  // Up to this many frames behind, a packet is late and not a stray.
  std::deque<SenderRun> runs_;
  std::vector<Port> ports_;
  std::size_t joining_ports_ = 0;
  Time clock_;
  Time last_placed_;
  Arrivals arrival_;
  std::optional<LastPacket> last_packet_;
  std::uint32_t odd_packet_bytes_ = 0;
  bool holding_ = false;                  // This is false only if no port has a candidate.
  Duration wrap_time_ = Duration::max();  // How long narrow ids take to go round.
  struct {
    bool short_run = false;
    bool narrow_ids = false;
    bool pause_in_frame = false;
  } warned_;
};

}  // namespace headrace
