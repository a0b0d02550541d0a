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
  std::uint64_t behind = 0;  ///< Frames between its latest packet and the port in front.
};

struct AssemblyCounters {
  std::vector<PortCounters> ports;
  FrameCounts frames;
  std::uint64_t restarts = 0;
  /// In a stream that counts packets: the payload size, and the first other one seen.
  std::uint32_t packet_bytes = 0;
  std::uint32_t odd_packet_bytes = 0;
  /// The most bytes that an incomplete frame had.
  std::uint32_t fullest_incomplete = 0;
};

/// Follows the ids on each port, and decides which frame a fragment belongs to, if any.
/// It has no I/O, threads or clock. docs/assembly.md gives the rules.
class Assembler {
 public:
  Assembler(const AssemblyRules& rules, FrameSink& sink);

  /// With `may_wait`, returns false and takes nothing when the fragment's port is so far ahead of
  /// another that the slots would run out. Without, the port that lags is left behind instead.
  bool add(const Fragment& fragment, bool may_wait = false);

  /// The same for each fragment of a train. If it returns false, `coalesced` is what is left.
  bool add_coalesced(Fragment& coalesced, bool may_wait = false);
  /// Everything that reached this port, or any port, before `time` has been added.
  void advance(std::uint16_t port, Time time);
  void advance(Time time);
  /// Nothing more will come on this port.
  void end(std::uint16_t port);
  void finish();

  [[nodiscard]] AssemblyCounters counters() const;

 private:
  struct Port {
    std::uint32_t run = 0;
    /// The furthest id that two packets in a row have reached, so that one alone moves nothing.
    std::optional<UnwrappedId> progress;
    UnwrappedId previous;
    bool live = false;
    bool ended = false;
    Time last_placed;
    Time clock;
    std::vector<ResyncCandidate> candidates;
    PortCounters counters;
  };
  struct RunPosition {
    SenderRun* run;
    std::int64_t index;
  };

  /// Places it in one go, if that is sure to be the same as one by one.
  bool try_place_coalesced(const Fragment& coalesced);
  bool admit(Port& port, const Fragment& fragment, bool may_wait);
  SenderRun* run_of(Port& port, std::uint64_t epoch);
  [[nodiscard]] RunPosition locate(const Port& port, SenderRun& run, std::uint64_t id) const;
  /// Frames ahead of the front that a single packet is trusted. A capture's ports turn up one by
  /// one.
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
  [[nodiscard]] const Port* slowest() const;
  /// How far behind a spot is, by the port's own progress where it has any.
  [[nodiscard]] static std::int64_t age_of(const Port& port, RunPosition where);

  // Packets that do not fit: doubt.cpp.
  void hold(Port& port, const Fragment& fragment, ResyncCandidate::Kind kind,
            ResyncCandidate::Weight weight);
  void hold(Port& port, const Fragment& fragment, RunPosition where, FrameTable::Fit fits);
  [[nodiscard]] bool same_candidate(const Fragment& first, const Fragment& second) const;
  template <typename Predicate>
  void reject_candidates_if(Port& port, Predicate predicate);
  void contradict_candidates(Port& port);
  void resolve_quiet_candidates(Port& port, bool at_end);
  void accept_candidate(Port& port, std::size_t which);
  /// The run that a believed claim goes on in; null if it starts a new one.
  SenderRun* run_continued(Port& port, const ResyncCandidate& candidate, std::uint64_t id);
  void reject_candidate(Port& port, const ResyncCandidate& candidate);
  void place_or_count(Port& port, RunPosition where, const Fragment& fragment, Lifetime lifetime);

  AssemblyRules rules_;
  FrameSink& sink_;
  FrameTable table_;
  std::int64_t late_horizon_;  // Frames behind the front that a packet is late rather than stray.
  std::deque<SenderRun> runs_;
  std::vector<Port> ports_;
  Time clock_;
  std::uint64_t arrivals_ = 0;
  std::uint32_t arrival_bytes_ = 0;
  std::uint32_t odd_packet_bytes_ = 0;
};

}  // namespace headrace
