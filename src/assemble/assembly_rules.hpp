// The assembler's settings.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "core/field_rules.hpp"
#include "core/fragment.hpp"

namespace headrace {

enum class Incomplete : std::uint8_t { discard, deliver };

/// How long a complete frame with no closed frame to follow waits for earlier ones.
struct Grace {
  Duration reordered;
  /// This applies instead if a port or a sender may be lagging behind the others.
  Duration lagging;
};
inline constexpr Grace kUsualGrace{15ms, 200ms};
inline constexpr Grace kLowLatencyGrace{0ms, 20ms};

struct AssemblyRules {
  Numbering numbering;
  std::uint32_t frame_bytes = 0;
  std::uint32_t element_bytes = 1;
  Incomplete incomplete = Incomplete::discard;
  std::uint32_t window = 32;
  Duration timeout = 200ms;
  /// How many ports are waited for from the start. Any others count from their first packet.
  std::uint32_t ports = 1;
  /// The most frames open at once; at least `min_slots`.
  std::uint32_t slots = 0;
  /// How many of the values in each fragment's `kept` are gathered for its frame.
  std::uint32_t kept_fields = 0;
  /// Whether a frame's `fields` go on with the offset and size of each range that flagged fragments
  /// filled. The ChainRunner takes those off again.
  bool lists_flagged = false;
  /// The names of the values that follow those. All packets of a frame must agree in them.
  std::vector<std::string> agreed_fields;
  /// Without it, such a frame waits for the window or the timeout.
  std::optional<Grace> grace;
  /// A sender that was set up anew may show that only by going on past the end of a frame. The
  /// first frame after a silence is then treated as a run's first, even if its id is the next.
  bool may_overrun = false;
  /// A frame is complete only when an `end` notice has given its length.
  bool awaits_end = false;
  /// With either of these, frames vary in length. Their fields are indices into `kept`.
  std::optional<Boundary> starts_frame;
  std::optional<Boundary> ends_frame;
  /// A rule for each of the `kept_fields`. It is empty if all come from the first packet.
  std::vector<KeepRule> keep_rules;
  /// Whether a coalesced fragment has the fields of each of its packets, even if they share an id.
  bool fields_of_every_packet = false;
  /// If set, it turns the gathered values into `FrameInfo::fields`. It also gets the position of
  /// the packet that the `first` ones came from, and the frame's length.
  std::function<void(std::vector<std::uint64_t>&, std::int64_t, std::uint32_t)> derive_fields;

  [[nodiscard]] std::uint32_t carried_fields() const {
    return kept_fields + static_cast<std::uint32_t>(agreed_fields.size());
  }
  /// Frames are open from a window behind the slowest port to a window ahead of it.
  [[nodiscard]] std::uint32_t min_slots() const { return 2 * window + ports + 2; }
};

}  // namespace headrace
