// The assembler's settings, and the interface through which its decisions are carried out.
#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "core/fragment.hpp"
#include "headrace/types.hpp"

namespace headrace {

/// Identifies the memory in which one open frame is assembled.
using SlotIndex = std::uint32_t;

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
  /// How many of the values in each fragment's `kept` go on with its frame.
  std::uint32_t kept_fields = 0;
  /// Whether a frame's `fields` go on with the offset and size of each range that flagged fragments
  /// filled. The ChainRunner takes those off again.
  bool lists_flagged = false;
  /// The names of the values that follow those. All packets of a frame must agree in them.
  std::vector<std::string> agreed_fields;
  /// Without it, such a frame waits for the window or the timeout.
  std::optional<Grace> grace;

  [[nodiscard]] std::uint32_t carried_fields() const {
    return kept_fields + static_cast<std::uint32_t>(agreed_fields.size());
  }
  /// Frames are open from a window behind the slowest port to a window ahead of it.
  [[nodiscard]] std::uint32_t min_slots() const { return 2 * window + ports + 2; }
};

/// How long a fragment's bytes stay where they are.
enum class Lifetime : std::uint8_t {
  burst,  ///< Until its burst is given back to the source.
  call,   ///< Only during this call.
};

/// Carries out the assembler's decisions, in the order they are made.
class FrameSink {
 public:
  virtual ~FrameSink() = default;

  virtual SlotIndex open() = 0;
  /// The fragment may be coalesced, if it came through `Assembler::add_coalesced`.
  virtual void place(SlotIndex slot, const Fragment& fragment, Lifetime lifetime) = 0;
  /// Takes a closed frame. `lost_before` counts all frames missing or discarded so far.
  ///
  /// This is where back-pressure reaches the assembler: the call may block until the outputs have
  /// returned enough memory, and may throw if that wait is abandoned.
  virtual void deliver(SlotIndex slot, FrameInfo frame, std::uint64_t lost_before) = 0;
  virtual void discard(SlotIndex slot) = 0;
  /// Takes a message for the user. The assembler gives each only once.
  virtual void warn(const std::string& /*message*/) {}
  /// Copies a fragment's bytes to host memory, so that the assembler can hold the packet.
  virtual void fetch(const Fragment& fragment, std::byte* to) {
    std::copy_n(fragment.data, fragment.size, to);
  }
};

}  // namespace headrace
