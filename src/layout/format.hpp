// The part of a wire format that cannot be declared, such as a checksum or a header that varies.
#pragma once

#include <array>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "core/datagram.hpp"
#include "layout/expression.hpp"

namespace headrace {

class Coalescer;

enum class ParseResult : std::uint8_t {
  fragment,
  filtered,
  no_frame,  ///< Filtered, but the sender used a frame id for it, which is not missing.
  too_short,
  failed_check,
  outside_frame,
};

/// What is known of a datagram so far.
struct ParsedHeader {
  /// A range of the payload that has its own position in the frame.
  struct Segment {
    std::uint32_t size;
    std::uint32_t position;
  };
  static constexpr std::size_t kMaxSegments = 64;

  /// Records why parsing gave `result`. `text` has a `{}` for each number, and is formatted only on
  /// demand, to keep that cost off the packet path.
  ParseResult because(ParseResult result, const char* text, std::uint64_t first = 0,
                      std::uint64_t second = 0, std::uint64_t third = 0) {
    why = text;
    numbers = {first, second, third};
    return result;
  }

  FieldValues values{};
  Wide payload_at = 0;
  Wide payload_size = 0;
  /// Empty for a contiguous payload. Otherwise its segments in order, relative to `position`.
  std::vector<Segment> segments;
  /// Set if the segments are not sent in the frame's order. It is where the payload would start,
  /// relative to `position`, if they were.
  std::optional<std::uint32_t> sent_at;
  /// These are set if the segments lie in a tile that may be coalesced. Fragment explains them.
  std::int16_t tiles_across = 0;
  std::uint16_t line_bytes = 0;
  /// Whether a later datagram may still set `valid_bytes` for this payload's frame.
  bool provisional = false;
  bool flagged = false;  ///< See Fragment::flagged.
  /// Set by a datagram that gives no fragment, but says how many of its frame's first bytes can be
  /// valid: all to confirm the frame, and 0 to refuse it. `values` must then give the frame's id.
  std::optional<std::uint32_t> valid_bytes;
  /// With `Code::ends_frames`, this is set by a datagram that ends its frame, whether or not it
  /// gives a fragment. `values` must give the frame's id and its `last` fields.
  std::optional<std::uint32_t> frame_length;
  /// Where in the datagram the record begins that the format is to read. `payload_at` still counts
  /// from the datagram's start.
  std::uint32_t record_at = 0;
  /// With `Code::max_records`, the format sets this to where the next record begins, if one
  /// follows. It may do so for a filtered record too. A malformed one spoils the whole datagram.
  std::uint32_t next_record = 0;
  const char* why = nullptr;
  std::array<std::uint64_t, 3> numbers{};
};

/// The code of a preset. Each instance belongs to one thread, and may keep state between packets.
class Format {
 public:
  /// Where a packet that `send` is making belongs in the stream.
  struct Place {
    std::uint64_t frame;   ///< Counted from 0.
    std::uint64_t number;  ///< How many packets come before it.
    std::uint32_t position;
    std::uint32_t size;
  };
  /// A packet that `send` is making.
  struct Outgoing : Place {
    std::span<std::byte> header;
    const FieldValues& values;
    std::uint32_t usual_size;  ///< The payload size of all packets but a frame's last.
  };

  virtual ~Format() = default;
  /// Makes an instance for another thread that reads the same stream.
  [[nodiscard]] virtual std::unique_ptr<Format> clone_for_thread() const = 0;

  /// Says that the stream has paused, and that the next packet may begin it anew. The format
  /// forgets how it has numbered the packets, but not what it knows of the instrument. Every
  /// thread's instance gets this call.
  virtual void begin_run() {}

  /// Finds the payload, and sets the coded fields that depend on this datagram alone.
  virtual ParseResult read(const Datagram& datagram, ParsedHeader& parsed) = 0;
  /// Sets the fields that depend on earlier datagrams. Only accepted datagrams get this call.
  virtual ParseResult follow(ParsedHeader& /*parsed*/) { return ParseResult::fragment; }
  /// A short cut for the datagrams after one that has just given a single fragment. For each of
  /// `Coalescer::next`, it makes sure that `read` and `follow` would accept it and find its payload
  /// and flags to be like the first one's, sets the coded fields that differ, and calls
  /// `Coalescer::take`. Its state must end as if it had read exactly the datagrams that were taken.
  /// It may stop at any of them, since the rest are then parsed in full.
  virtual void coalesce(Coalescer& /*coalescer*/, ParsedHeader& /*parsed*/) {}

  /// Chooses the payload size for `send`; a `wanted` of 0 leaves the choice to the format. Throws
  /// InputError if the format cannot carry payloads of that size.
  [[nodiscard]] virtual std::uint32_t choose_payload(std::uint32_t wanted) const = 0;
  [[nodiscard]] virtual std::uint32_t header_bytes(std::uint32_t payload) const = 0;
  /// Completes a header in which the declared fields are written and all else is zero.
  virtual void write(const Outgoing& packet) const = 0;
  /// Writes those parts of a header that depend on both the frame and the position in it, such as a
  /// count of all packets. It is called after `write`, and again to reuse an earlier frame's
  /// header.
  virtual void write_counters(std::span<std::byte> /*header*/, const Place& /*packet*/) const {}
  /// If it is not 0, each frame ends with a packet of this size that has no payload.
  [[nodiscard]] virtual std::uint32_t end_packet_bytes() const { return 0; }
  /// Writes that packet over zeros.
  virtual void write_end(std::span<std::byte> /*packet*/, const Place& /*place*/) const {}
  /// Returns datagrams that describe the stream. `send` repeats them between frames, for receivers
  /// that join late, and `round` is different each time.
  [[nodiscard]] virtual std::vector<std::vector<std::byte>> describe(
      std::uint32_t /*payload*/, std::uint64_t /*round*/) const {
    return {};
  }
};

/// The largest multiple of `unit` up to `limit` that divides `bytes`; `unit` if there is none.
inline std::uint32_t even_share(std::uint64_t bytes, std::uint32_t limit, std::uint32_t unit = 1) {
  for (std::uint32_t size = limit / unit * unit; size > unit; size -= unit) {
    if (bytes % size == 0) return size;
  }
  return unit;
}

inline constexpr std::uint32_t kDefaultPayload = 8192;

}  // namespace headrace
