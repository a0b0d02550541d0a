// What the assembler is told, and whom it tells.
#pragma once

#include <algorithm>
#include <cstdint>

#include "core/fragment.hpp"
#include "headrace/types.hpp"

namespace headrace {

/// Where one open frame is put together.
using SlotIndex = std::uint32_t;

enum class Incomplete : std::uint8_t { discard, deliver };

struct AssemblyRules {
  Numbering numbering;
  std::uint32_t frame_bytes = 0;
  std::uint32_t element_bytes = 1;
  Incomplete incomplete = Incomplete::discard;
  std::uint32_t window = 32;
  Duration timeout = 200ms;
  /// Ports that are waited for from the start. Others count from their first packet.
  std::uint32_t ports = 1;
  /// The most frames open at once; at least `min_slots`.
  std::uint32_t slots = 0;
  /// How many values each fragment's `kept` has.
  std::uint32_t kept_fields = 0;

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
  /// It may be a train, if those are added.
  virtual void place(SlotIndex slot, const Fragment& fragment, Lifetime lifetime) = 0;
  /// `lost_before` counts all frames missing or discarded so far.
  virtual void deliver(SlotIndex slot, FrameInfo frame, std::uint64_t lost_before) = 0;
  virtual void discard(SlotIndex slot) = 0;
  /// Copies a fragment's bytes from wherever they lie.
  virtual void fetch(const Fragment& fragment, std::byte* to) {
    std::copy_n(fragment.data, fragment.size, to);
  }
};

}  // namespace headrace
