// Uncompressed video over RTP: RFC 4175, which SMPTE ST 2110-20 builds on.
#pragma once

#include <cstdint>
#include <optional>

#include "core/bytes.hpp"

namespace headrace::rtp {

// RTP's header has 12 bytes, and the upper half of the sequence number follows.
inline constexpr std::uint32_t kFixedBytes = 14;
inline constexpr std::uint32_t kSegmentBytes = 6;

struct Segment {
  std::uint32_t size;
  bool second_field;
  std::uint32_t line;
  std::uint32_t pixel;
};

struct Header {
  bool marker;
  std::uint8_t payload_type;
  std::uint32_t sequence;
  std::uint32_t timestamp;
  std::uint32_t ssrc;
  Bytes segments;
  std::uint32_t bytes;

  /// Whether it is an RTP packet. RTCP, which may share the port, does not count.
  static bool is_media(Bytes head) {
    if (head.size() < kFixedBytes || load<std::uint8_t>(head.data()) >> 6U != 2) return false;
    const auto second = load<std::uint8_t>(&head[1]);
    return second < 192 || second > 223;
  }

  /// Returns nothing unless `head` holds the whole header.
  static std::optional<Header> of(Bytes head) {
    if (!is_media(head)) return std::nullopt;
    const auto u16 = [&](std::size_t at) { return load_big<std::uint16_t>(&head[at]); };
    const unsigned flags = u16(0);
    std::size_t at = 12 + std::size_t{4} * (flags >> 8U & 0xfU);
    if ((flags & 0x1000U) != 0) {
      if (at + 4 > head.size()) return std::nullopt;
      at += 4 + std::size_t{4} * u16(at + 2);
    }
    std::size_t end = at + 2;
    do {
      end += kSegmentBytes;
      if (end > head.size()) return std::nullopt;
    } while ((u16(end - 2) & 0x8000U) != 0);
    return Header{(flags & 0x80U) != 0,
                  static_cast<std::uint8_t>(flags & 0x7fU),
                  std::uint32_t{u16(at)} << 16U | u16(2),
                  load_big<std::uint32_t>(&head[4]),
                  load_big<std::uint32_t>(&head[8]),
                  head.subspan(at + 2, end - at - 2),
                  static_cast<std::uint32_t>(end)};
  }

  /// `own` is the head that this header was read from, and `next` has the same size. If that
  /// differs only in its sequence number, in where its segments lie and in what is never read, this
  /// becomes its header and returns true.
  bool move_to(Bytes own, Bytes next) {
    const auto changes = [&]<typename T>(std::size_t at, T mask) -> std::uint64_t {
      return (load<T>(&own[at]) ^ load<T>(&next[at])) & mask;
    };
    const std::size_t first_segment = bytes - segments.size();
    std::uint64_t changed = changes(0, std::uint16_t{0xffff}) | changes(4, ~std::uint64_t{0});
    if (const unsigned flags = load<std::uint8_t>(own.data()); (flags & 0x10U) != 0)
      changed |= changes(14 + std::size_t{4} * (flags & 0xfU), std::uint16_t{0xffff});
    // A segment keeps its size, its field and whether another follows.
    for (std::size_t at = first_segment; at < bytes; at += kSegmentBytes)
      changed |= changes(at, std::uint32_t{0x80ffff}) | changes(at + 4, std::uint8_t{0x80});
    if (changed != 0) return false;
    sequence = std::uint32_t{load_big<std::uint16_t>(&next[first_segment - 2])} << 16U |
               load_big<std::uint16_t>(&next[2]);
    segments = next.subspan(first_segment, segments.size());
    return true;
  }

  /// Tells frames and fields apart, even where both fields of a picture have the same timestamp.
  [[nodiscard]] std::uint32_t field_id() const {
    return timestamp + ((*this)[0].second_field ? 1 : 0);
  }
  [[nodiscard]] std::size_t count() const { return segments.size() / kSegmentBytes; }
  Segment operator[](std::size_t index) const {
    const std::byte* at = &segments[index * kSegmentBytes];
    const unsigned line = load_big<std::uint16_t>(at + 2);
    return {load_big<std::uint16_t>(at), line >> 15U != 0, line & 0x7fffU,
            load_big<std::uint16_t>(at + 4) & 0x7fffU};
  }
};

}  // namespace headrace::rtp
