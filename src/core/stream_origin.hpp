#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "core/part_grid.hpp"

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

  [[nodiscard]] std::string json() const;
  /// Returns nothing for empty text, which is what release 0.1 gives. Unknown keys are ignored.
  /// Throws Error for anything else that is not valid.
  static std::optional<StreamOrigin> parse(std::string_view json);
};

}  // namespace headrace
