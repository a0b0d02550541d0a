#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <set>
#include <utility>
#include <vector>

#include "assemble/held_packets.hpp"
#include "core/ledger.hpp"

namespace headrace {

/// Keeps late copies of an earlier run's packets out of the run that an acquisition begins. A new
/// assembler could not tell them from the new packets, whose ids may be the same.
///
/// It hashes the payloads at the start of each run. A packet that equals an earlier run's, in its
/// sender, its place and its payload, is a *suspect*: it is a late copy, or else the sender has the
/// same data again. Suspects are held until the packets around them show which. A payload that is
/// sparse, or has come again in its turn, is *common*, and needs less evidence.
/// docs/design/run-boundaries.md has the rules and their limits.
class LateCopyFilter {
 public:
  class Receiver {
   public:
    virtual ~Receiver() = default;
    /// As `FrameAssembler::add_coalesced`.
    virtual bool take(Fragment& coalesced, bool may_wait, Lifetime lifetime) = 0;
  };

  /// The sink only fetches payloads.
  LateCopyFilter(const AssemblyRules& rules, FrameSink& sink, Receiver& receiver);

  /// As `FrameAssembler::add_coalesced`.
  bool add_coalesced(Fragment& coalesced, bool may_wait);
  /// Decides on the suspects that nothing has followed until `time`, on one port or on all. A port
  /// must not wait for the others' clocks, since the assembler may hold them back for its packets.
  void advance(Time time, std::optional<std::uint16_t> port = std::nullopt);
  /// Nothing may be held. `frames` is the acquisition's count, or 0.
  void begin_run(bool is_acquisition, std::uint64_t frames);

  /// When the latest suspect came, while any is held.
  [[nodiscard]] Time latest_held() const { return held_bytes_ > 0 ? latest_held_ : Time(); }
  /// What it has dropped on each port.
  [[nodiscard]] const std::vector<PacketCounts>& dropped() const { return dropped_; }

 private:
  static constexpr std::uint64_t kSparse = 1;

  struct Place {
    std::uint64_t id = 0;
    std::uint32_t position = 0;

    auto operator<=>(const Place&) const = default;
  };
  using Origin = std::pair<SenderId, std::uint16_t>;
  struct Identity {
    Origin origin;
    std::uint64_t epoch;
    Place place;
    std::uint64_t hash;

    auto operator<=>(const Identity&) const = default;
  };
  struct Seen {
    std::uint64_t run;
    Time time;
  };
  struct Suspect {
    [[nodiscard]] Place place() const { return place_of(copy.latest()); }

    HeldPackets copy;  ///< It has one packet.
    std::uint64_t hash;
  };
  using Suspects = std::vector<Suspect>;
  struct Sender {
    /// Its first packet in the latest run in which it had one.
    std::optional<Place> opening;
    /// Its latest packet that passed in this run.
    std::optional<Place> latest;
    std::size_t new_packets = 0;
    bool replays = false;   ///< It has been found to send the same data again in this run.
    bool repeated = false;  ///< It had no new packet in the latest run in which it had any.
    Time heard;
    Suspects suspects;
  };
  /// The ids of a run, as far as they are known without hashing.
  struct Span {
    std::uint64_t first = 0;
    std::uint64_t last = 0;
    std::uint64_t epoch = 0;
    Time heard;
    bool hashed = true;  ///< All its packets were.
  };

  static Place place_of(const Fragment& packet) { return {packet.id, packet.sent_position()}; }
  static Identity identity_of(const Fragment& packet, std::uint64_t hash) {
    return {{packet.sender, packet.port}, packet.epoch, place_of(packet), hash};
  }
  [[nodiscard]] bool precedes(Place first, Place second) const;
  [[nodiscard]] bool may_end_earlier_run(const Fragment& packet) const;
  [[nodiscard]] std::int64_t ids_per_frame(std::uint16_t packet_bytes) const;
  [[nodiscard]] bool within_a_frame(const Suspect& suspect, Place other) const;
  /// Whether a packet of this run has passed with the same sender and place.
  [[nodiscard]] bool is_taken(const Fragment& packet) const;
  /// How many frames the suspects make, if each port has an equal share.
  [[nodiscard]] std::uint64_t frames_in(const Suspects& held) const;
  /// The hash has the bit `kSparse` if the payload is sparse, or if the CPU cannot read it cheaply.
  std::uint64_t hash_of(const Fragment& packet);
  [[nodiscard]] bool is_common(std::uint64_t hash) const {
    return (hash & kSparse) != 0 || common_.contains(hash);
  }
  [[nodiscard]] bool all_common(const Suspects& held) const;

  bool add_packet(const Fragment& packet, bool may_wait);
  bool pass(Sender& sender, const Fragment& packet, std::uint64_t hash, bool may_wait,
            Lifetime lifetime);
  bool pass_unseen(Fragment& coalesced, bool may_wait, Lifetime lifetime);
  void hold(Sender& sender, const Fragment& packet, std::uint64_t hash);
  /// Decides on a sender's suspects, because a new packet follows them, or nothing does.
  void decide(Sender& sender, std::optional<Place> next);
  [[nodiscard]] bool begin_the_run(const Sender& sender, const Suspects& held,
                                   std::optional<Place> next) const;
  /// When a sender's suspects are decided if nothing follows them.
  [[nodiscard]] Time end_of_wait(const Sender& sender) const;
  /// Passes suspects that are the sender's data.
  void accept(Sender& sender, const Suspects& held);
  template <typename Predicate>
  void reject(Suspects& held, Predicate is_late);
  void drop(const Fragment& packet, std::uint64_t PacketCounts::* count);

  const AssemblyRules& rules_;
  FrameSink& sink_;
  Receiver& receiver_;
  std::uint64_t run_ = 0;
  bool is_acquisition_ = false;
  std::uint64_t frames_ = 0;
  std::int64_t budget_ = 0;
  std::uint64_t passed_bytes_ = 0;
  std::uint64_t held_bytes_ = 0;
  Time latest_held_;
  /// Whether the latest run with an earlier one to compare had new data.
  bool data_varies_ = false;
  std::optional<Span> span_;
  std::optional<Span> earlier_;
  std::map<Identity, Seen> seen_;
  std::map<Origin, Sender> senders_;
  std::set<std::uint64_t> common_;
  std::set<std::uint64_t> common_from_next_run_;
  std::vector<std::byte> fetched_;
  std::vector<PacketCounts> dropped_;
};

}  // namespace headrace
