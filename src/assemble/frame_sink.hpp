// The interface through which the assembler's decisions are carried out.
#pragma once

#include <algorithm>
#include <cstdint>
#include <string>
#include <vector>

#include "assemble/frame_fields.hpp"
#include "headrace/types.hpp"

namespace headrace {

/// Identifies the memory in which one open frame is assembled.
using SlotIndex = std::uint32_t;

/// How long a fragment's bytes stay where they are.
enum class Lifetime : std::uint8_t {
  burst,  ///< Until its burst is given back to the source.
  call,   ///< Only during this call.
};

/// Consecutive, complete frames whose payloads are one coalesced fragment.
class WholeFrames {
 public:
  WholeFrames(const AssemblyRules& rules, const Fragment& payloads, std::uint64_t first_id,
              std::uint32_t restarts)
      : rules_(rules),
        payloads_(payloads),
        packets_each_(rules.frame_bytes / payloads.size),
        count_(payloads.count / packets_each_),
        id_(first_id),
        restarts_(restarts) {}

  [[nodiscard]] std::uint32_t count() const { return count_; }

  [[nodiscard]] FrameInfo info(std::size_t frame) const {
    FrameInfo made{id_ + frame * rules_.numbering.step, restarts_, payloads_.time,
                   rules_.frame_bytes};
    if (rules_.kept_fields == 0) return made;
    Fragment packets;
    packets.kept = payloads_.kept + frame * packets_each_ * rules_.carried_fields();
    packets.count = static_cast<std::uint16_t>(packets_each_);
    FrameFields fields;
    fields.add(rules_, packets, 0);
    made.fields = fields.take(rules_, rules_.frame_bytes);
    return made;
  }

  /// The payloads of some of the frames. Their position is 0, and they go on from frame to frame.
  [[nodiscard]] Fragment payloads(std::size_t first, std::size_t count) const {
    Fragment some = payloads_;
    some.drop_front(static_cast<std::uint16_t>(first * packets_each_));
    some.count = static_cast<std::uint16_t>(count * packets_each_);
    some.position = 0;
    return some;
  }

 private:
  const AssemblyRules& rules_;
  const Fragment& payloads_;
  std::uint32_t packets_each_;
  std::uint32_t count_;
  std::uint64_t id_;
  std::uint32_t restarts_;
};

/// Carries out the assembler's decisions, in the order they are made.
class FrameSink {
 public:
  virtual ~FrameSink() = default;

  virtual SlotIndex open() = 0;
  /// The fragment may be coalesced, if it came through `Assembler::add_coalesced`, but is no tile.
  virtual void place(SlotIndex slot, const Fragment& fragment, Lifetime lifetime) = 0;
  /// Takes a closed frame. `lost_before` counts all frames missing or discarded so far. If
  /// `frame.size` is less than a whole frame's, the sink pads the frame with zeros.
  ///
  /// This is where back-pressure reaches the assembler: the call may block until the outputs have
  /// returned enough memory, and may throw if that wait is abandoned.
  virtual void deliver(SlotIndex slot, FrameInfo frame, std::uint64_t lost_before) = 0;
  /// Like `open`, `place` and `deliver`, for each of the frames.
  virtual void deliver_whole(const WholeFrames& frames, std::uint64_t lost_before) {
    for (std::size_t frame = 0; frame < frames.count(); ++frame) {
      const SlotIndex slot = open();
      place(slot, frames.payloads(frame, 1), Lifetime::burst);
      deliver(slot, frames.info(frame), lost_before);
    }
  }
  virtual void discard(SlotIndex slot) = 0;
  /// Takes a message for the user. The assembler gives each only once.
  virtual void warn(const std::string& /*message*/) {}
  /// Copies a fragment's bytes to host memory, so that the assembler can hold the packet.
  virtual void fetch(const Fragment& fragment, std::byte* to) {
    std::copy_n(fragment.data, fragment.size, to);
  }
};

}  // namespace headrace
