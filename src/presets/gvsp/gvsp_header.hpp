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

enum Kind : std::uint8_t { kLeader = 1, kTrailer = 2, kData = 3 };

struct Image {
  std::uint32_t width;
  std::uint32_t height;
  std::uint32_t bits;
  std::uint64_t bytes;  ///< This includes the padding of the lines.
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

  /// Returns the image that the packet announces, if it is an image's leader.
  [[nodiscard]] std::optional<Image> image(Bytes head) const {
    if (kind != kLeader || packet != 0 || head.size() < bytes + kLeaderBytes - 4) return {};
    const std::byte* leader = &head[bytes];
    if ((load_big<std::uint16_t>(leader + 2) & 0x3fffU) != 1) return {};
    Image image{load_big<std::uint32_t>(leader + 16), load_big<std::uint32_t>(leader + 20),
                load<std::uint8_t>(leader + 13), 0};
    const std::uint64_t padding =
        head.size() < bytes + kLeaderBytes ? 0 : load_big<std::uint16_t>(leader + 32);
    image.bytes =
        (std::uint64_t{image.width} * image.height * image.bits + 7) / 8 + padding * image.height;
    return image;
  }
};

}  // namespace headrace::gvsp
