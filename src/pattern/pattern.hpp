#pragma once

#include <cstdint>
#include <string>

#include "core/portable.hpp"

namespace headrace {

/// The test pattern, which defines every 8-byte word of a frame.
///
/// Most words come from one short random cycle, so a sender points into a table and computes
/// nothing. The first two words in each packet are a stamp, made from the frame's id and the word's
/// position, so a stale or misplaced packet fails the check.
struct Pattern {
  static constexpr std::uint32_t kWordBytes = 8;
  static constexpr std::uint32_t kStampWords = 2;
  // These are primes, so that no ring or pool whose size is a round number can hide a fault.
  static constexpr std::uint32_t kCycleWords = 32749;
  static constexpr std::uint32_t kPhases = 7;

  struct Frame {
    std::uint64_t id;
    std::uint32_t first_word;  ///< Where in the cycle the frame starts.
  };

  std::uint32_t payload_bytes = 0;
  /// Bytes at the start of each payload that hold header fields, and so no pattern.
  std::uint32_t header_bytes = 0;
  /// Ids count modulo this, since a relay cannot know how often they have wrapped. It is 0 if they
  /// never wrap.
  std::uint64_t id_period = 0;
  bool big_endian = false;

  /// The JSON is that of StreamInfo::test_pattern. `from_json` throws InputError for an unknown
  /// version.
  [[nodiscard]] std::string to_json() const;
  static Pattern from_json(const std::string& text);

  /// SplitMix64's finaliser.
  HEADRACE_PORTABLE static std::uint64_t mix(std::uint64_t bits) {
    bits += 0x9e3779b97f4a7c15;
    bits = (bits ^ bits >> 30U) * 0xbf58476d1ce4e5b9;
    bits = (bits ^ bits >> 27U) * 0x94d049bb133111eb;
    return bits ^ bits >> 31U;
  }

  [[nodiscard]] HEADRACE_PORTABLE Frame frame(std::uint64_t id) const {
    if (id_period != 0) id %= id_period;
    return {id, static_cast<std::uint32_t>(id % kPhases) * (kCycleWords / kPhases)};
  }

  /// The first word after the header fields of the packet in which `word` ends.
  [[nodiscard]] HEADRACE_PORTABLE std::uint32_t stamp_of(std::uint32_t word) const {
    const std::uint32_t last_byte = (word + 1) * kWordBytes - 1;
    return (last_byte - last_byte % payload_bytes + header_bytes + kWordBytes - 1) / kWordBytes;
  }

  [[nodiscard]] HEADRACE_PORTABLE bool holds_header(std::uint32_t word) const {
    return header_bytes != 0 && word < stamp_of(word);
  }

  [[nodiscard]] HEADRACE_PORTABLE std::uint64_t word(Frame frame, std::uint32_t word) const {
    const bool stamp = word - stamp_of(word) < kStampWords;
    return mix(stamp ? mix(frame.id) + word : (frame.first_word + word) % kCycleWords);
  }
};

}  // namespace headrace
