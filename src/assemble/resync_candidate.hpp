#pragma once

#include <cstdint>
#include <vector>

#include "assemble/frame_sink.hpp"
#include "assemble/held_packets.hpp"

namespace headrace {

/// Packets on one port that do not fit the stream but have ids near each other, and so suggest that
/// the stream has begun, jumped or restarted.
///
/// The candidate only weighs evidence; the assembler acts on it. It is never both confirmed and
/// rejected. The more easily an ordinary fault of the network explains its kind, the more evidence
/// it needs, and a packet that fits the old stream sets the evidence back to zero.
class ResyncCandidate {
 public:
  /// In rising order of the evidence needed. A candidate has the lowest kind of any of its packets.
  enum class Kind : std::uint8_t {
    beginning,  ///< The stream's first packets, or a new epoch.
    jump,       ///< Ids far ahead.
    rewind,     ///< Ids from the start of the run, or far behind.
    repeat,     ///< Recent ids, which are more often duplicates than a restart.
  };

  enum class Weight : std::uint8_t {
    new_data,    ///< Its sender has sent different data for the same bytes before.
    new_sender,  ///< The same, but the earlier data came from a sender that has since stopped.
    evidence,    ///< The stream as it was does not explain this packet.
    maybe_late,  ///< Its frame closed without it: it may just be late.
    placeable,   ///< It would fill a hole in an open frame, unless the sender has restarted.
  };

  ResyncCandidate(Kind kind, bool after_silence, std::uint32_t fields)
      : kind_(kind), after_silence_(after_silence), held_(fields) {}

  void add(const Fragment& fragment, Kind kind, Weight weight, FrameSink& sink);
  /// Records that a packet has fitted the stream as it was.
  void contradict();

  /// Whether the evidence is enough to accept it. `share` is a frame's bytes divided by the ports.
  [[nodiscard]] bool confirmed(std::uint32_t frame_bytes, std::uint64_t share) const;
  /// Whether the evidence is enough to accept it once no more packets come.
  [[nodiscard]] bool likely(std::uint64_t share) const;
  /// Whether it cannot be made of duplicates or late packets, because a silence lies between it and
  /// the stream as it was, or because its data is new.
  [[nodiscard]] bool fresh() const;
  [[nodiscard]] bool has_new_data() const { return new_data_ > 0; }
  [[nodiscard]] bool has_own_new_data() const {
    return has_new_data() && !new_sender_ && !after_silence_;
  }
  [[nodiscard]] bool rejected() const;
  [[nodiscard]] bool contradicted() const { return contradictions_ > 0; }
  [[nodiscard]] bool holds_placeable() const { return holds_placeable_; }
  /// Whether so many packets have gone back that the next one must not fill an old frame either.
  [[nodiscard]] bool going_back() const { return goes_back() && (evidence_ >= 2 || fresh()); }
  [[nodiscard]] bool after_silence() const { return after_silence_; }

  [[nodiscard]] Kind kind() const { return kind_; }
  [[nodiscard]] bool goes_back() const { return kind_ >= Kind::rewind; }
  /// The payload bytes, without those of packets that repeat the one before.
  [[nodiscard]] std::uint64_t distinct_bytes() const { return distinct_bytes_; }

  [[nodiscard]] std::size_t size() const { return held_.size(); }
  [[nodiscard]] const Fragment& latest() const { return held_.latest(); }
  [[nodiscard]] std::vector<Fragment> fragments() const { return held_.fragments(); }

 private:
  Kind kind_;
  bool after_silence_;
  HeldPackets held_;
  bool holds_placeable_ = false;
  bool several_ids_ = false;
  std::uint64_t distinct_bytes_ = 0;
  std::uint32_t unexplained_ = 0;  // Packets that cannot just be late.
  std::uint32_t new_data_ = 0;
  bool new_sender_ = false;
  std::uint32_t evidence_ = 0;  // Packets that count as evidence, since the last contradiction.
  /// The payload bytes that came in rising order, since the last contradiction.
  std::uint64_t rising_bytes_ = 0;
  std::uint32_t contradictions_ = 0;
  /// How many packets had the same id and position as the one before.
  std::uint32_t repeats_ = 0;
};

}  // namespace headrace
