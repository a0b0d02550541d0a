// The two RoCEv2 packets that a Sensor Bridge sends. All numbers are big-endian.
#pragma once

#include <cstdint>
#include <optional>

#include "core/bytes.hpp"

namespace headrace::sensor_bridge {

/// "RDMA WRITE only" on an unreliable connection, without and with an immediate value.
inline constexpr std::uint8_t kDataOpcode = 0x2a;
inline constexpr std::uint8_t kEndOpcode = 0x2b;

// Offsets in the UDP payload.
inline constexpr std::uint32_t kPartitionKeyAt = 2;
inline constexpr std::uint32_t kQueuePairAt = 4;  ///< The low 24 bits of this word.
inline constexpr std::uint32_t kSequenceAt = 8;   ///< The same.
inline constexpr std::uint32_t kAddressAt = 12;
inline constexpr std::uint32_t kKeyAt = 20;
inline constexpr std::uint32_t kLengthAt = 24;
inline constexpr std::uint32_t kImmediateAt = 28;

inline constexpr std::uint32_t kDataHeaderBytes = 28;
inline constexpr std::uint32_t kEndHeaderBytes = 32;
inline constexpr std::uint32_t kIcrcBytes = 4;
inline constexpr std::uint32_t kLow24 = 0xffffff;
/// Pages and the metadata start at multiples of this.
inline constexpr std::uint32_t kAlignment = 128;

// Offsets in the metadata, which ends the payload of a frame's last packet.
inline constexpr std::uint32_t kFlagsAt = 0;
inline constexpr std::uint32_t kMetadataSequenceAt = 4;
inline constexpr std::uint32_t kCrcAt = 8;
inline constexpr std::uint32_t kStartTimeAt = 12;  ///< Seconds in 64 bits, and nanoseconds in 32.
inline constexpr std::uint32_t kBytesWrittenAt = 24;
inline constexpr std::uint32_t kFrameNumberAt = 34;
inline constexpr std::uint32_t kEndTimeAt = 36;
inline constexpr std::uint32_t kUsedMetadataBytes = 48;
inline constexpr std::uint32_t kMetadataBytes = 128;

/// The flag for a frame that the sensor ended before the configured size.
inline constexpr std::uint32_t kEndedEarly = 1;

struct Write {
  std::uint64_t address;
  std::uint32_t sequence;
  std::uint32_t size;  ///< The bytes of sensor data, which excludes the metadata.
  bool ends_frame;

  /// Returns nothing unless `head` begins one of the two packets, and a datagram of
  /// `datagram_bytes` has room for the length that it states.
  static std::optional<Write> of(Bytes head, std::uint32_t datagram_bytes) {
    if (head.size() < kDataHeaderBytes) return std::nullopt;
    const auto opcode = load<std::uint8_t>(head.data());
    const bool ends = opcode == kEndOpcode;
    const std::uint64_t length = load_big<std::uint32_t>(&head[kLengthAt]);
    const std::uint32_t metadata = ends ? kMetadataBytes : 0;
    if ((!ends && opcode != kDataOpcode) || length < metadata || length == 0 ||
        (ends ? kEndHeaderBytes : kDataHeaderBytes) + length + kIcrcBytes > datagram_bytes) {
      return std::nullopt;
    }
    return Write{load_big<std::uint64_t>(&head[kAddressAt]),
                 load_big<std::uint32_t>(&head[kSequenceAt]) & kLow24,
                 static_cast<std::uint32_t>(length - metadata), ends};
  }

  [[nodiscard]] std::uint32_t metadata_at() const { return kEndHeaderBytes + size; }
};

}  // namespace headrace::sensor_bridge
