// VITA 49 radio transport, of which DIFI is a profile.
#pragma once

#include <cstdint>
#include <optional>

#include "core/bytes.hpp"

namespace headrace::vita {

inline constexpr std::uint32_t kLongestHeader = 28;

enum class Fraction : std::uint8_t { none, samples, picoseconds, free_running };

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
  std::uint32_t trailer_bytes = 0;

  /// Whether it is signal or extension data, rather than a context, command or version packet.
  [[nodiscard]] bool is_data() const { return type < 4; }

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
    if (header.type != 0 && header.type != 2)
      header.stream_id = static_cast<std::uint32_t>(take(4));
    if ((word >> 27U & 1U) != 0) header.class_id = take(8);
    if ((word >> 22U & 3U) != 0) header.seconds = static_cast<std::uint32_t>(take(4));
    if (header.fraction_kind != Fraction::none) header.fraction = take(8);
    return header.bytes <= head.size() ? std::optional(header) : std::nullopt;
  }
};

}  // namespace headrace::vita
