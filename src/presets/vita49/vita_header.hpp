// VITA 49 radio transport, of which DIFI is a profile.
#pragma once

#include <cstdint>
#include <optional>

#include "core/bytes.hpp"

namespace headrace::vita {

inline constexpr std::uint32_t kLongestHeader = 28;
inline constexpr std::size_t kMaxStreams = 4096;

// A link frame (VRL, of VITA 49.1) wraps packets in the word "VRLP", a count and a size before
// them, and one word after them.
inline constexpr std::uint32_t kLinkMagic = 0x56524c50;
inline constexpr std::uint32_t kLinkHeaderBytes = 8;
inline constexpr std::uint32_t kLinkTrailerBytes = 4;

enum class Fraction : std::uint8_t { none, samples, picoseconds, free_running };

/// The size that a datagram's link frame states. There is none if it is a bare packet.
inline std::optional<std::uint32_t> link_frame_bytes(Bytes head) {
  if (head.size() < kLinkHeaderBytes || load_big<std::uint32_t>(head.data()) != kLinkMagic)
    return std::nullopt;
  return 4 * (load_big<std::uint32_t>(&head[4]) & 0xfffffU);
}

struct Header {
  unsigned type = 0;
  unsigned count = 0;
  std::uint32_t stream_id = 0;
  std::uint64_t class_id = 0;
  std::optional<std::uint32_t> seconds;
  Fraction fraction_kind = Fraction::none;
  std::uint64_t fraction = 0;
  std::uint32_t bytes = 4;
  std::uint32_t packet_bytes = 0;
  std::uint32_t trailer_bytes = 0;  ///< All that follows the samples, with whole bytes of padding.
  unsigned pad_bits = 0;

  /// Whether it is signal or extension data, rather than a context, command or version packet.
  [[nodiscard]] bool is_data() const { return type < 4; }
  [[nodiscard]] bool is_signal_context() const { return type == 4; }
  [[nodiscard]] bool has_stream_id() const { return type != 0 && type != 2; }

  /// This header was read from `start` in `own`, after any link frame's header. If `next` differs
  /// from `own` only in the counts and the fraction, this reads those and returns true. Both must
  /// have the same size.
  bool read_counts(Bytes own, Bytes next, std::uint32_t start) {
    const std::uint32_t end = start + (fraction_kind != Fraction::none ? bytes - 8 : bytes);
    const auto changes = [&](std::uint32_t at) {
      return load_big<std::uint32_t>(&own[at]) ^ load_big<std::uint32_t>(&next[at]);
    };
    std::uint32_t changed = changes(start) & ~0xf0000U;
    if (start != 0) changed |= changes(0) | (changes(4) & 0xfffffU);
    for (std::uint32_t at = start + 4; at < end; at += 4) changed |= changes(at);
    if (changed != 0) return false;
    count = load_big<std::uint32_t>(&next[start]) >> 16U & 0xfU;
    if (fraction_kind != Fraction::none) fraction = load_big<std::uint64_t>(&next[end]);
    return true;
  }

  /// `head` begins with the packet.
  static std::optional<Header> of(Bytes head) {
    if (head.size() < 4) return std::nullopt;
    const auto word = load_big<std::uint32_t>(head.data());
    Header header{word >> 28U, word >> 16U & 0xfU};
    header.packet_bytes = 4 * (word & 0xffffU);
    header.trailer_bytes = header.is_data() ? 4 * (word >> 26U & 1U) : 0;
    header.fraction_kind = static_cast<Fraction>(word >> 20U & 3U);
    const auto take = [&](std::uint32_t bytes) -> std::uint64_t {
      header.bytes += bytes;
      if (header.bytes > head.size()) return 0;
      const std::byte* at = &head[header.bytes - bytes];
      return bytes == 4 ? load_big<std::uint32_t>(at) : load_big<std::uint64_t>(at);
    };
    if (header.has_stream_id()) header.stream_id = static_cast<std::uint32_t>(take(4));
    if ((word >> 27U & 1U) != 0) header.class_id = take(8);
    header.pad_bits = static_cast<unsigned>(header.class_id >> 59U);
    header.trailer_bytes += header.pad_bits / 8;
    if ((word >> 22U & 3U) != 0) header.seconds = static_cast<std::uint32_t>(take(4));
    if (header.fraction_kind != Fraction::none) header.fraction = take(8);
    return header.bytes <= head.size() ? std::optional(header) : std::nullopt;
  }
};

}  // namespace headrace::vita
