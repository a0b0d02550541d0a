// GigE Vision's stream protocol.
#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>
#include <vector>

#include "core/bytes.hpp"

namespace headrace::gvsp {

inline constexpr std::uint32_t kStandardBytes = 8;
inline constexpr std::uint32_t kExtendedBytes = 20;
inline constexpr std::uint32_t kLeaderBytes = 36;
inline constexpr std::uint32_t kShortestLeader = 12;
/// What a multi-part leader and trailer have for each part.
inline constexpr std::uint32_t kLeaderPartBytes = 48;
inline constexpr std::uint32_t kTrailerPartBytes = 16;
inline constexpr std::uint8_t kExtendedFlag = 0x80;

inline constexpr std::uint16_t kResent = 0x0100;  ///< A status.

/// The packet formats.
enum Kind : std::uint8_t {
  kLeader = 1,
  kTrailer = 2,
  kData = 3,
  kAllIn = 4,
  kH264 = 5,
  kMultiZone = 6,
  kPartData = 7,
  kGenDc = 8,
};

enum PayloadType : std::uint8_t {
  kImagePayload = 1,
  kChunkPayload = 4,          ///< The image is a chunk, and the leader need not describe it.
  kExtendedChunkPayload = 5,  ///< The image is the first chunk, and the leader describes it.
  kMultiPartPayload = 10,
};

/// Which of a block's bytes the pipeline file asks for.
struct Wanted {
  /// The part of a multi-part block. By default it is the first that is an image.
  std::optional<std::uint8_t> part;
  /// Where the image's chunk starts in a block of type `kChunkPayload`.
  std::uint32_t chunk_at = 0;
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

  /// `geometry` has the width, height, offsets and padding. Some senders leave out the padding.
  static Image of(std::uint32_t pixel_format, Bytes geometry) {
    const auto word = [&](std::size_t at) {
      return at + 4 <= geometry.size() ? load_big<std::uint32_t>(&geometry[at]) : 0;
    };
    Image image{word(0), word(4),  pixel_format >> 16U & 0xffU, 0, pixel_format,
                word(8), word(12), word(16) & 0xffffU};
    image.bytes = (std::uint64_t{image.width} * image.height * image.bits + 7) / 8 +
                  std::uint64_t{word(16) >> 16U} * image.height;
    return image;
  }

  bool operator==(const Image&) const = default;
};

/// A part of a multi-part block, as its leader describes it.
struct Part {
  /// The data types up to this one are images or their planes, and have pixels as it does.
  static constexpr std::uint16_t kConfidenceMap = 9;

  std::uint16_t type = 0;
  std::uint64_t start = 0;  ///< In the block, where the parts lie end to end.
  std::uint64_t bytes = 0;  ///< This may be more than its image has.
  Image image;              ///< A part without pixels counts as one line of bytes.

  [[nodiscard]] static bool has_pixels(unsigned type) {
    return type != 0 && type <= kConfidenceMap;
  }
  [[nodiscard]] bool is_image() const { return has_pixels(type) && type != kConfidenceMap; }
};

/// Where a block has the frame's bytes.
struct Origin {
  std::optional<std::uint8_t> part;
  std::uint16_t part_type = 0;
  std::uint64_t start = 0;

  bool operator==(const Origin&) const = default;
};

struct Leader {
  unsigned payload_type = 0;
  bool has_chunks = false;
  std::uint64_t timestamp = 0;
  std::optional<Image> image;
  Origin origin;
  std::uint64_t part_bytes = 0;
  /// Whether the block lacks the part that is wanted.
  bool lacks_part = false;

  [[nodiscard]] std::uint64_t image_bytes_in_part() const {
    return image ? std::min(image->bytes, part_bytes) : 0;
  }
  bool operator==(const Leader&) const = default;
};

/// What a trailer says was sent of an image. Senders that do not say leave the numbers 0.
struct Trailer {
  std::uint32_t lines = 0;
  std::uint16_t part_type = 0;
  std::uint64_t part_bytes = 0;
};

/// The parts' lengths and offsets have 48 bits, which follow a field of 16.
inline std::uint64_t load_low_48(const std::byte* word) {
  return load_big<std::uint64_t>(word) & 0xffff'ffff'ffffU;
}

/// What comes between the header and the data in a packet of kind `kPartData`.
struct PartHeader {
  static constexpr std::uint32_t kBytes = 8;

  std::uint8_t part;
  std::uint64_t offset;  ///< From the start of the block, not of the part.

  static PartHeader of(const std::byte* at) { return {load<std::uint8_t>(at), load_low_48(at)}; }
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

  [[nodiscard]] std::optional<Leader> leader(Bytes head, const Wanted& wanted = {}) const {
    constexpr unsigned kWithChunks = 0x4000;
    if (kind != kLeader || packet != 0 || head.size() < bytes + kShortestLeader) return {};
    const unsigned flags = load_big<std::uint16_t>(&head[bytes + 2]);
    const unsigned type = flags & (kWithChunks - 1);
    const bool in_chunks = type == kChunkPayload || type == kExtendedChunkPayload;
    Leader leader{type, in_chunks || (flags & kWithChunks) != 0,
                  load_big<std::uint64_t>(&head[bytes + 4])};
    if (type == kMultiPartPayload) return with_part(leader, parts(head), wanted);
    leader.lacks_part = wanted.part > 0;
    if (type == kChunkPayload) leader.origin.start = wanted.chunk_at;
    if ((type != kImagePayload && !in_chunks) || head.size() < bytes + kLeaderBytes - 4)
      return leader;
    const Image image =
        Image::of(load_big<std::uint32_t>(&head[bytes + 12]), head.subspan(bytes + 16));
    if (type == kImagePayload || image.bytes != 0) leader.image = image;
    return leader;
  }

  /// The parts that a multi-part leader lists. If its header gives no number, its length does.
  [[nodiscard]] std::vector<Part> parts(Bytes head) const {
    const auto stated = load<std::uint8_t>(&head[7]);
    const std::size_t count = stated != 0 ? stated : UINT8_MAX;
    std::vector<Part> parts;
    std::uint64_t start = 0;
    for (Bytes rest = head.subspan(bytes + kShortestLeader);
         parts.size() < count && rest.size() >= kLeaderPartBytes;
         rest = rest.subspan(kLeaderPartBytes)) {
      Part part{load_big<std::uint16_t>(rest.data()), start, load_low_48(rest.data())};
      part.image = Part::has_pixels(part.type)
                       ? Image::of(load_big<std::uint32_t>(&rest[8]), rest.subspan(24))
                       : Image{static_cast<std::uint32_t>(part.bytes), 1, 8, part.bytes};
      parts.push_back(part);
      start += part.bytes;
    }
    return parts;
  }

  /// Reads a trailer. Of a multi-part one, it reads the entry for `part`.
  [[nodiscard]] Trailer trailer(Bytes head, std::optional<std::uint8_t> part) const {
    const Bytes body = head.subspan(bytes);
    const auto word = [&](std::size_t at) {
      return at + 4 <= body.size() ? load_big<std::uint32_t>(&body[at]) : 0;
    };
    const unsigned type = word(0) & 0x3fffU;
    if (type == kImagePayload) return {word(4)};
    if (type == kExtendedChunkPayload) return {word(8)};
    const std::size_t at = 4 + std::size_t{part.value_or(0)} * kTrailerPartBytes;
    if (type != kMultiPartPayload || !part || at + 8 > body.size()) return {};
    const auto part_type = load_big<std::uint16_t>(&body[at]);
    return {Part::has_pixels(part_type) ? word(at + 8) : 0, part_type, load_low_48(&body[at])};
  }

 private:
  static Leader with_part(Leader leader, const std::vector<Part>& parts, const Wanted& wanted) {
    const auto first_image =
        static_cast<std::size_t>(std::ranges::find_if(parts, &Part::is_image) - parts.begin());
    const std::size_t index = wanted.part ? *wanted.part : first_image;
    leader.has_chunks = false;  // Here they are a part of their own.
    leader.lacks_part = index >= parts.size();
    if (leader.lacks_part) return leader;
    const Part& part = parts[index];
    leader.image = part.image;
    leader.origin = {static_cast<std::uint8_t>(index), part.type, part.start};
    leader.part_bytes = part.bytes;
    return leader;
  }
};

}  // namespace headrace::gvsp
