// GigE Vision's stream protocol.
#pragma once

#include <cstdint>
#include <optional>

#include "core/bytes.hpp"

namespace headrace::gvsp {

inline constexpr std::uint32_t kStandardBytes = 8;
inline constexpr std::uint32_t kExtendedBytes = 20;
inline constexpr std::uint32_t kLeaderBytes = 36;
inline constexpr std::uint8_t kExtendedFlag = 0x80;

inline constexpr std::uint16_t kResent = 0x0100;  ///< A status.

/// The packet formats. Those from `kAllIn` to `kGenDc` are not read.
enum Kind : std::uint8_t { kLeader = 1, kTrailer = 2, kData = 3, kAllIn = 4, kGenDc = 8 };

enum PayloadType : std::uint8_t {
  kImagePayload = 1,
  kChunkPayload = 4,  ///< The image is the first chunk, and the leader need not describe it.
  kExtendedChunkPayload = 5,  ///< The image is the first chunk, and the leader describes it.
};

struct Image {
  std::uint32_t width = 0;
  std::uint32_t height = 0;
  std::uint32_t bits = 0;
  std::uint64_t bytes = 0;  ///< This includes the padding of the lines.
  std::uint32_t pixel_format = 0;
  std::uint32_t x_offset = 0;
  std::uint32_t y_offset = 0;
  std::uint32_t y_padding = 0;  ///< The bytes that follow the last line.

  bool operator==(const Image&) const = default;
};

struct Leader {
  unsigned payload_type = 0;
  bool has_chunks = false;
  std::uint64_t timestamp = 0;
  std::optional<Image> image;

  bool operator==(const Leader&) const = default;
};

struct Header {
  std::uint16_t status;
  std::uint8_t kind;
  std::uint64_t block;
  std::uint32_t packet;
  std::uint32_t bytes;

  static std::optional<Header> of(Bytes head) {
    if (head.size() < kStandardBytes) return std::nullopt;
    const auto status = load_big<std::uint16_t>(head.data());
    const auto word = load_big<std::uint32_t>(&head[4]);
    const auto kind = static_cast<std::uint8_t>(word >> 24U & 0xfU);
    if ((word >> 24U & kExtendedFlag) == 0) {
      return Header{status, kind, load_big<std::uint16_t>(&head[2]), word & 0xffffffU,
                    kStandardBytes};
    }
    if (head.size() < kExtendedBytes) return std::nullopt;
    return Header{status, kind, load_big<std::uint64_t>(&head[8]),
                  load_big<std::uint32_t>(&head[16]), kExtendedBytes};
  }

  [[nodiscard]] std::optional<Leader> leader(Bytes head) const {
    constexpr std::uint32_t kShortestLeader = 12;
    constexpr unsigned kWithChunks = 0x4000;
    if (kind != kLeader || packet != 0 || head.size() < bytes + kShortestLeader) return {};
    const unsigned flags = load_big<std::uint16_t>(&head[bytes + 2]);
    const unsigned type = flags & (kWithChunks - 1);
    const bool in_chunks = type == kChunkPayload || type == kExtendedChunkPayload;
    Leader leader{type,
                  in_chunks || (flags & kWithChunks) != 0,
                  load_big<std::uint64_t>(&head[bytes + 4]),
                  {}};
    if ((type != kImagePayload && !in_chunks) || head.size() < bytes + kLeaderBytes - 4)
      return leader;
    const auto word = [&](std::uint32_t at) {
      return bytes + at < head.size() - 3 ? load_big<std::uint32_t>(&head[bytes + at]) : 0;
    };
    Image image{word(16), word(20), word(12) >> 16U & 0xffU, 0, word(12),
                word(24), word(28), word(32) & 0xffffU};
    image.bytes = (std::uint64_t{image.width} * image.height * image.bits + 7) / 8 +
                  std::uint64_t{word(32) >> 16U} * image.height;
    if (type == kImagePayload || image.bytes != 0) leader.image = image;
    return leader;
  }

  /// Returns the image that the packet announces, if it is an image's leader.
  [[nodiscard]] std::optional<Image> image(Bytes head) const {
    return leader(head).value_or(Leader()).image;
  }

  /// The number of lines that a trailer says were sent. Senders that do not say leave it 0.
  [[nodiscard]] std::uint32_t lines_sent(Bytes head) const {
    if (head.size() < bytes + 8) return 0;
    const unsigned type = load_big<std::uint16_t>(&head[bytes + 2]) & 0x3fffU;
    if (type == kImagePayload) return load_big<std::uint32_t>(&head[bytes + 4]);
    const bool says = type == kExtendedChunkPayload && head.size() >= bytes + 12;
    return says ? load_big<std::uint32_t>(&head[bytes + 8]) : 0;
  }
};

}  // namespace headrace::gvsp
