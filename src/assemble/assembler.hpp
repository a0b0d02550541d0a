#pragma once

#include <cstdint>
#include <deque>
#include <optional>
#include <vector>

#include "assemble/frame_sink.hpp"
#include "assemble/frame_table.hpp"
#include "assemble/resync_candidate.hpp"
#include "assemble/sender_run.hpp"
#include "core/ledger.hpp"

namespace headrace {

struct PortCounters {
  PacketCounts packets;
  std::uint64_t behind = 0;  ///< How many frames its latest packet is behind the leading port.
};

struct AssemblyCounters {
  std::vector<PortCounters> ports;
  FrameCounts frames;
  std::uint64_t restarts = 0;
  /// In a stream that counts packets: the payload size, and the first other one seen.
  std::uint32_t packet_bytes = 0;
  std::uint32_t odd_packet_bytes = 0;
  /// The largest number of bytes that any incomplete frame received.
  std::uint32_t fullest_incomplete = 0;
};

/// Follows the ids on each port, and decides which frame each fragment belongs to, if any. It has
/// no I/O, threads or clock of its own: time comes from the fragments and from `advance`, so the
/// same input always gives the same frames. One thread uses it.
///
/// It guarantees the following for any input:
/// - By the end of `finish`, each packet that it took is counted exactly once, as placed,
///   duplicate, late, stray or malformed.
/// - No byte of a frame is written twice, and a frame is complete only if all its bytes arrived.
/// - Frames close in the order of their run and then their unwrapped id.
/// - At most `rules.slots` frames are open at once.
///
/// Without an epoch in the header, restarts are inferred from the ids, and that can go wrong.
/// docs/assembly.md gives the rules, and docs/design/restart-detection.md their reasons and limits.
/// Any call that can close a frame may block in `FrameSink::deliver`.
class Assembler {
 public:
  Assembler(const AssemblyRules& rules, FrameSink& sink);

  /// With `may_wait`, this returns false and takes nothing if the fragment's port has to wait for
  /// another port; the caller offers the fragment again later. Without `may_wait`, it always takes
  /// the fragment, and the packets of a port that lags may then be late.
  bool add(const Fragment& fragment, bool may_wait = false);

  /// Like `add`, for each packet of a coalesced fragment. If it returns false, `coalesced` has been
  /// shortened to the packets that were not taken.
  bool add_coalesced(Fragment& coalesced, bool may_wait = false);
  /// Moves the clock of one port, or of all. The caller must have added every packet that arrived
  /// there before `time`, or frames would time out while their packets wait in a queue.
  void advance(std::uint16_t port, Time time);
  void advance(Time time);
  /// Says that no more packets will come on this port, so that nothing waits for it.
  void end(std::uint16_t port);
  /// Resolves the held packets and closes every open frame, at the end of the stream.
  void finish();

  [[nodiscard]] AssemblyCounters counters() const;

 private:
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
    Time last_placed;
    Time clock;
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
  };

  /// Places all its packets at once, if that is sure to give the same result as one by one.
  bool try_place_coalesced(const Fragment& coalesced);
  bool admit(Port& port, const Fragment& fragment, bool may_wait);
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
  [[nodiscard]] bool fills_old_frame(const Port& port, RunPosition where) const;
  [[nodiscard]] bool at_start_of_run(RunPosition where) const;
  [[nodiscard]] std::uint64_t share_of_frame() const { return rules_.frame_bytes / ports_.size(); }
  FrameTable::Fit fit(RunPosition where, Fragment fragment);
  bool must_wait(const Port& port, RunPosition where);
  bool has_odd_size(Port& port, std::uint32_t expected, const Fragment& fragment);
  void mark_live(Port& port, Time time);
  void place(Port& port, RunPosition where, const Fragment& fragment, Lifetime lifetime);
  bool note_progress(Port& port, RunPosition where, std::uint64_t id);
  void close_ready();
  void set_clock(Port& port, Time time);
  /// Decides whether frames wait for a silent port. They do for `timeout` after a restart.
  void update_liveness(Port& port);
  [[nodiscard]] const Port* slowest() const;
  /// How many ids `where` is behind the port's progress, or behind the front if the port has none.
  [[nodiscard]] static std::int64_t age_of(const Port& port, RunPosition where);

  // The functions for packets that do not fit the stream are in resync.cpp.
  void hold(Port& port, const Fragment& fragment, ResyncCandidate::Kind kind,
            ResyncCandidate::Weight weight);
  void hold(Port& port, const Fragment& fragment, RunPosition where, FrameTable::Fit fits);
  [[nodiscard]] bool same_candidate(const Fragment& first, const Fragment& second) const;
  template <typename Predicate>
  void reject_candidates_if(Port& port, Predicate predicate);
  void contradict_candidates(Port& port);
  void resolve_quiet_candidates(Port& port, bool at_end);
  void accept_candidate(Port& port, std::size_t which);
  /// The existing run in which an accepted candidate continues, or null if it starts a new run.
  SenderRun* run_continued(Port& port, const ResyncCandidate& candidate, std::uint64_t id);
  void reject_candidate(Port& port, const ResyncCandidate& candidate);
  void place_or_count(Port& port, RunPosition where, const Fragment& fragment, Lifetime lifetime);

  AssemblyRules rules_;
  FrameSink& sink_;
  FrameTable table_;
  std::int64_t late_horizon_;  // Up to this many frames behind, a packet is late and not a stray.
  std::deque<SenderRun> runs_;
  std::vector<Port> ports_;
  Time clock_;
  std::uint64_t arrivals_ = 0;
  std::uint32_t arrival_bytes_ = 0;
  std::uint32_t odd_packet_bytes_ = 0;
};

}  // namespace headrace
