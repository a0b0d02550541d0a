#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "core/part_grid.hpp"
#include "core/sampling.hpp"

namespace headrace {

/// What a later relay or a join must know of a stream, beyond the StreamInfo that consumers get. It
/// travels in the Welcome and is stored in recordings, in both as the same JSON.
struct StreamOrigin {
  /// From one frame's id to the next, or 0 if the steps are uneven.
  std::uint64_t id_step = 1;
  /// The sender's counter wraps after this many ids, so the ids that two relays give one exposure
  /// may differ by a multiple of it. It is 0 if they cannot differ.
  std::uint64_t id_period = 0;
  /// Where the detector's parts lie in a frame, if that is known.
  std::optional<PartGrid> parts;
  /// Whether a frame's meta lists the ranges that a Jungfrau sent in high gain, if it has any.
  bool lists_high_gain = false;
  /// Whether the stream waits for a slow consumer, instead of dropping frames.
  bool waits = false;
  /// Whether the frames come from a file, so that their times lie in the past.
  bool recorded = false;
  /// Whether a frame's time is when an instrument's packets arrived, now or in the past. The parts
  /// of one exposure then have nearly the same time, which a join checks. It must be false for made
  /// frames, such as a generator's or a publisher's, which are joined by id and restart count
  /// alone.
  bool timed = false;
  /// It is false if the relay numbers frames from the first packet that it sees. Its ids then say
  /// nothing about another relay's.
  bool ids_comparable = true;
  /// It is false if the sender's counter wraps, but not after a known whole number of frames.
  bool period_known = true;
  Sampling sampling{};

  /// What to assume of a relay or a recording of release 0.1. A join must not trust its ids alone.
  static StreamOrigin unknown(bool has_times) {
    return {.timed = has_times, .period_known = false};
  }

  [[nodiscard]] std::string json() const;
  /// Returns nothing for empty text, which is what release 0.1 gives. Unknown keys are ignored.
  /// Throws Error for anything else that is not valid.
  static std::optional<StreamOrigin> parse(std::string_view json);
};

}  // namespace headrace
