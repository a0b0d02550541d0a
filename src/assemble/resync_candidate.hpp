#pragma once

#include <cstdint>
#include <vector>

#include "assemble/frame_sink.hpp"

namespace headrace {

/// Packets that do not fit the stream but agree with each other: they claim that it has begun,
/// jumped or restarted. They are copied and held until the claim is believed or dismissed.
class ResyncCandidate {
 public:
  enum class Kind : std::uint8_t {
    beginning,  ///< The stream's first packets, or a new epoch.
    jump,       ///< Ids far ahead.
    rewind,     ///< Ids from the start of the run, or far behind. Or one old frame, sent again.
    repeat,     ///< Recent ids, which are more often duplicates than a restart.
  };

  enum class Weight : std::uint8_t {
    evidence,    ///< The stream as it was does not explain this packet.
    maybe_late,  ///< Its frame closed without it: it may just be late.
    placeable,   ///< It would fill a hole in an open frame, unless the sender has restarted.
  };

  ResyncCandidate(Kind kind, bool after_silence, std::uint32_t kept_fields)
      : kind_(kind), after_silence_(after_silence), kept_fields_(kept_fields) {}

  void add(const Fragment& fragment, Kind kind, Weight weight, FrameSink& sink);
  /// The stream went on as before.
  void contradict();

  /// `share` is the part of a frame that one port may carry.
  [[nodiscard]] bool confirmed(std::uint32_t frame_bytes, std::uint64_t share) const;
  /// Whether to believe it when no more packets come.
  [[nodiscard]] bool likely(std::uint64_t share) const;
  [[nodiscard]] bool rejected() const;
  [[nodiscard]] bool contradicted() const { return contradictions_ > 0; }
  [[nodiscard]] bool holds_placeable() const { return holds_placeable_; }
  /// Whether enough packets in a row went back that the next may not belong to the old frames.
  [[nodiscard]] bool going_back() const { return goes_back() && evidence_ >= 2; }
  [[nodiscard]] bool after_silence() const { return after_silence_; }

  [[nodiscard]] std::size_t size() const { return fragments_.size(); }
  [[nodiscard]] const Fragment& latest() const { return fragments_.back(); }
  /// The packets, pointing into this claim's copies.
  [[nodiscard]] std::vector<Fragment> fragments() const;

 private:
  [[nodiscard]] bool goes_back() const { return kind_ >= Kind::rewind; }

  Kind kind_;
  bool after_silence_;
  std::uint32_t kept_fields_;
  bool holds_placeable_ = false;
  bool several_ids_ = false;
  std::vector<Fragment> fragments_;
  std::vector<std::byte> payloads_;
  std::vector<std::uint64_t> kept_;
  std::uint32_t evidence_ = 0;  // Since the last contradiction.
  std::uint64_t rising_bytes_ = 0;
  std::uint32_t contradictions_ = 0;
  std::uint32_t repeats_ = 0;
};

}  // namespace headrace
