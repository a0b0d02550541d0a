// The descriptors that a parser makes from datagrams and the assembler consumes.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <utility>

#include "core/clock.hpp"
#include "core/sender_id.hpp"

namespace headrace {

inline constexpr std::size_t kMaxPorts = 64;
inline constexpr std::size_t kMaxDatagramBytes = 65507;

/// Up to this size, a frame costs more in book-keeping than in bytes.
inline constexpr std::size_t kSmallFrameBytes = 8192;

inline constexpr std::size_t kMaxKeptFields = 16;

/// Where a packet's bytes lie.
enum class Residence : std::uint8_t {
  ring,       ///< In a feed's own ring.
  external,   ///< In host memory that belongs to the kernel or a driver.
  device,     ///< In the GPU's memory, which the CPU cannot read.
  scattered,  ///< In several pieces. The address only stands for them, and cannot be read.
};

/// A payload and its position in a frame. An empty fragment is a notice about its id.
struct Fragment {
  enum class Kind : std::uint8_t {
    payload,
    /// A payload whose frame the sender may still qualify, as a trailer does. Once complete, that
    /// frame waits for a `valid_bytes` notice, for a later frame, or for the timeout.
    provisional,
    no_frame,     ///< A notice that the sender used this id for something other than a frame.
    valid_bytes,  ///< A notice that no byte of the frame from `position` on is valid.
    end,          ///< A notice that the frame's length is `position`. It has the `last` fields.
  };

  const std::byte* data = nullptr;
  std::uint64_t id = 0;     ///< The id as the sender wrote it, which may wrap.
  std::uint64_t epoch = 0;  ///< Changes when the sender restarts, in formats that say so.
  Time time;
  std::uint32_t position = 0;
  std::uint16_t size = 0;
  std::uint16_t port = 0;  ///< The index of the port, below kMaxPorts.
  Residence residence = Residence::ring;
  std::uint8_t packets = 1;  ///< For the ledger: 0 for all but a packet's first fragment.
  Kind kind = Kind::payload;
  /// The header says that a stage must treat these bytes differently, as for Jungfrau's high gain.
  bool flagged = false;
  /// A coalesced fragment stands for `count` payloads of `size` bytes, which are `stride` apart in
  /// memory and back to back in the stream. See `Numbering::has_own_id` for their ids. Only
  /// functions that say so accept a count above 1.
  std::uint16_t count = 1;
  std::uint16_t stride = 0;
  const std::uint64_t* kept = nullptr;  ///< The kept fields, valid only during the call.
  SenderId sender;
  /// How far the payload lies from where it would if a frame's payloads were laid end to end in the
  /// order of their sending, modulo 2^32. It is 0 unless the format rearranges them.
  std::uint32_t displacement = 0;
  /// If the payloads fill a tile, these are the frame's width in tiles and the size of a tile's
  /// line. The width is negative for a flipped tile, which is filled from its last line to its
  /// first. Such a fragment counts as coalesced even if it has one payload.
  std::int16_t tiles_across = 0;
  std::uint16_t line_bytes = 0;

  static constexpr std::uint32_t kMaxCoalescedBytes = 128 * 1024;

  /// Rises as a sender goes through a frame, even where `position` falls, as in a flipped tile.
  [[nodiscard]] std::uint32_t sent_position() const { return position - displacement; }
  [[nodiscard]] std::uint32_t total_bytes() const { return std::uint32_t{count} * size; }
  [[nodiscard]] bool is_tile() const { return tiles_across != 0; }
  /// The `sent_position` of the last payload, or of a tile's last range.
  [[nodiscard]] std::uint32_t last_sent_position() const {
    const std::uint32_t last =
        is_tile() ? (position % line_bytes + total_bytes() - 1) % line_bytes + 1 : size;
    return sent_position() + total_bytes() - std::min<std::uint32_t>(last, size);
  }
  /// Removes the first payloads from a coalesced fragment.
  void drop_front(std::uint16_t how_many) {
    count -= how_many;
    if (count == 0) return;
    const std::uint32_t bytes = std::uint32_t{how_many} * size;
    const std::uint32_t lines = is_tile() ? (position % line_bytes + bytes) / line_bytes : 0;
    data += std::size_t{how_many} * stride;
    position += bytes + lines * between_lines();
    displacement += lines * between_lines();
  }

  /// Calls `visit` with this fragment. For a tile, it instead gives each part of a payload that
  /// lies in one line, as a fragment of its own.
  template <typename Visit>
  void for_each_range(Visit visit) const {
    if (!is_tile()) return visit(*this);
    Fragment range = *this;
    range.count = 1;
    range.tiles_across = 0;
    std::uint32_t left_in_line = line_bytes - position % line_bytes;
    for (std::size_t payload = 0; payload < count; ++payload) {
      for (std::uint32_t at = 0; at < size; at += range.size) {
        range.data = data + payload * stride + at;
        range.size = static_cast<std::uint16_t>(std::min(size - at, left_in_line));
        range.packets = at == 0 ? packets : 0;
        visit(std::as_const(range));
        range.position += range.size;
        left_in_line -= range.size;
        if (left_in_line > 0) continue;
        left_in_line = line_bytes;
        range.position += between_lines();
        range.displacement += between_lines();
      }
    }
  }
  /// The distance from the end of a tile's line to the start of the next, modulo 2^32.
  [[nodiscard]] std::uint32_t between_lines() const {
    return static_cast<std::uint32_t>((tiles_across - 1) * line_bytes);
  }
};

/// What the ids of a stream count, and how they wrap.
struct Numbering {
  enum class Counts : std::uint8_t {
    frames,   ///< Fragments carry their frame's id and their position in it.
    packets,  ///< They carry a running counter.
    nothing,  ///< They are counted as they arrive.
    bytes,    ///< They carry a running count of bytes, and may differ in size.
  };

  Counts counts = Counts::frames;
  std::uint64_t lowest = 0;
  std::uint64_t period = 0;             ///< How many ids there are; 0 for 2^64.
  std::uint64_t step = 1;               ///< From one frame's id to the next; 0 for uneven steps.
  std::optional<std::uint64_t> origin;  ///< The packet counter's value at the start of a frame.

  /// Whether each payload of this size has an id and kept fields of its own, because packets are
  /// counted or it is a whole frame. In a coalesced fragment, such payloads all have its
  /// `position`, their ids rise by `packet_step`, and `kept` has the fields of each in turn.
  [[nodiscard]] bool has_own_id(std::uint32_t payload_bytes, std::uint32_t frame_bytes) const {
    return counts != Counts::frames || (payload_bytes == frame_bytes && step != 0);
  }
  [[nodiscard]] std::uint64_t packet_step(std::uint32_t payload_bytes) const {
    return counts == Counts::nothing ? 0 : index_step(payload_bytes);
  }
  /// The same for the ids that the assembler uses, which it gives itself to packets that have none.
  [[nodiscard]] std::uint64_t index_step(std::uint32_t payload_bytes) const {
    return counts == Counts::bytes ? payload_bytes : step;
  }

  /// Whether the lowest id need not be a stream's first.
  [[nodiscard]] bool wraps_often() const { return period != 0 && period < 1U << 24U; }

  /// The signed distance from one id to another, by the shorter way round the wrap.
  [[nodiscard]] std::int64_t distance(std::uint64_t from, std::uint64_t to) const {
    // Some formats have a longer header too, whose ids go past the period.
    if (period == 0 || from - lowest >= period || to - lowest >= period)
      return static_cast<std::int64_t>(to - from);
    const std::uint64_t ahead = to - lowest >= from - lowest ? to - from : period - (from - to);
    return static_cast<std::int64_t>(ahead <= period / 2 ? ahead : ahead - period);
  }

  /// Whether frames can be spread over ports and put back in order. That fails for a running packet
  /// counter, and for ids that wrap within the distance by which ports drift apart.
  [[nodiscard]] bool can_be_spread() const {
    return counts == Counts::frames &&
           (period == 0 || period / std::max<std::uint64_t>(step, 1) > 4096);
  }

  /// The id that the sender writes for an unwrapped one.
  [[nodiscard]] std::uint64_t wrap(std::uint64_t unwrapped) const {
    return period == 0 ? unwrapped : lowest + (unwrapped - lowest) % period;
  }
};

}  // namespace headrace
