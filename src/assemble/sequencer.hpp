#pragma once

#include <cstdint>
#include <deque>
#include <map>
#include <optional>

#include "assemble/digests.hpp"
#include "assemble/held_packets.hpp"
#include "core/ledger.hpp"

namespace headrace {

/// Puts one sender's packets in the order of their counter, and says where packets are lost and
/// where the sender has restarted. Packets that have no counter stay in their order of arrival.
///
/// A packet that is next passes at once. One that is a little ahead is copied, and waits for those
/// before it. Any other is a misfit: a duplicate, a late packet, another sender's, or the first of
/// a new run. Misfits are copied too, and they become the stream if enough of them come in a row,
/// or if two differ from the packets that passed with the same counters.
class Sequencer {
 public:
  class Receiver {
   public:
    virtual ~Receiver() = default;
    /// Takes the next packets, which may be coalesced, and counts them.
    virtual void take(Fragment packets, Lifetime lifetime) = 0;
    virtual void note_loss(std::uint64_t packets) = 0;
    /// The next packet may or may not follow the one before.
    virtual void note_doubt() = 0;
    /// Nothing has come for the timeout, or the stream has ended.
    virtual void note_silence() = 0;
    virtual void note_restart() = 0;
  };

  /// It adds the packets that it does not pass on to `counts`.
  Sequencer(const AssemblyRules& rules, FrameSink& sink, Receiver& receiver, PacketCounts& counts);

  void add(Fragment coalesced);
  void advance(Time time);
  /// The counter of the packet that would pass at once.
  [[nodiscard]] std::uint64_t next_id() const { return next_id_; }

 private:
  /// The indices of packets that were given up for lost.
  struct Gap {
    std::int64_t begin;
    std::int64_t end;
  };

  [[nodiscard]] bool is_counted() const {
    return rules_.numbering.counts != Numbering::Counts::nothing;
  }
  /// How far the packet is ahead of the next one, or nothing if it is not of this run's sender.
  [[nodiscard]] std::optional<std::int64_t> lead_of(const Fragment& fragment) const;
  void add_one(const Fragment& packet, Lifetime lifetime);
  void pass(const Fragment& packets, Lifetime lifetime);
  void pass_waiting();
  void skip(std::int64_t packets);
  void give_up_gap();
  void wait(const Fragment& packet, std::int64_t lead);
  void remember(Fragment packets);
  /// Whether the packet repeats the payload that passed with its counter, if that is known.
  std::optional<bool> is_copy(const Fragment& packet);
  void hold_misfit(const Fragment& packet);
  void accept_misfits();
  void reject_misfits();

  const AssemblyRules& rules_;
  FrameSink& sink_;
  Receiver& receiver_;
  PacketCounts& counts_;
  std::int64_t max_lead_;
  bool begun_ = false;
  bool silent_ = true;
  SenderId sender_;
  std::uint64_t epoch_ = 0;
  std::uint64_t next_id_ = 0;
  std::int64_t next_index_ = 0;  // It counts from the run's start, and does not wrap.
  Time last_passed_;
  std::map<std::int64_t, HeldPackets> waiting_;
  std::deque<Gap> gaps_;
  HeldPackets misfits_;
  std::size_t differing_misfits_ = 0;
  Digests digests_;
  std::uint32_t run_ = 0;
  bool warned_of_senders_ = false;
};

}  // namespace headrace
