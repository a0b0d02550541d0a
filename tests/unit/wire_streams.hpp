// Streams with the headers of real senders, which differ from those that the test pattern gets. All
// have frames of 16 lines of 256 bytes.
#pragma once

#include <algorithm>
#include <cstdint>
#include <vector>

namespace headrace::test {

using WirePacket = std::vector<std::byte>;
using Wire = std::vector<WirePacket>;

inline constexpr std::size_t kWirePackets = 2500;
inline constexpr std::uint64_t kWireFrameBytes = 4096;

/// Appends a big-endian number of up to 8 bytes.
inline void put(WirePacket& packet, unsigned bytes, std::uint64_t value) {
  for (unsigned left = bytes; left > 0; --left)
    packet.push_back(std::byte(value >> 8 * (left - 1)));
}

/// GVSP with a leader and a trailer for each block, and a short last data packet.
inline Wire camera_wire(bool extended) {
  Wire wire;
  for (std::uint64_t block = 1; wire.size() < kWirePackets; ++block) {
    std::uint64_t number = 0;
    const auto begin = [&](std::uint64_t kind) -> WirePacket& {
      WirePacket& packet = wire.emplace_back();
      put(packet, 4, extended ? 0 : block);
      put(packet, 4, extended ? (0x80 | kind) << 24U : kind << 24U | number);
      if (extended) put(packet, 8, block);
      if (extended) put(packet, 4, number);
      ++number;
      return packet;
    };
    WirePacket& leader = begin(1);
    for (const std::uint64_t word :
         {1UL, 0UL, 1000 * block, 0x01080001UL, 256UL, 16UL, 0UL, 0UL, 0UL})
      put(leader, 4, word);
    for (std::uint64_t at = 0; at < kWireFrameBytes; at += 100) {
      WirePacket& data = begin(3);
      data.resize(data.size() + std::min<std::uint64_t>(100, kWireFrameBytes - at));
    }
    put(begin(2), 8, std::uint64_t{1} << 32U | 16U);
  }
  return wire;
}

/// SPEAD-64-40 in packets of one size. Only a heap's first packet lists its items, unless
/// `repeats_items`. A short item comes before the data, and another after it.
inline Wire spead2_wire(bool repeats_items) {
  constexpr std::uint64_t kImmediate = 0x800000;
  constexpr std::uint64_t kLength = 200 + kWireFrameBytes + 200;
  Wire wire;
  for (std::uint64_t heap = 1; wire.size() < kWirePackets; ++heap) {
    for (std::uint64_t at = 0, size = 0; at < kLength; at += size) {
      const std::uint64_t count = at == 0 || repeats_items ? 8 : 4;
      size = std::min(160 - 8 * (count + 1), kLength - at);
      const std::vector<std::pair<std::uint64_t, std::uint64_t>> items{
          {kImmediate | 1, heap}, {kImmediate | 2, kLength},       {kImmediate | 3, at},
          {kImmediate | 4, size}, {kImmediate | 0x1600, 7 * heap}, {0x1000, 0},
          {0x1001, 200},          {0x1002, 200 + kWireFrameBytes}};
      WirePacket& packet = wire.emplace_back();
      put(packet, 8, 0x5304030500000000 | count);
      for (std::size_t i = 0; i < count; ++i)
        put(packet, 8, items[i].first << 40U | items[i].second);
      packet.resize(packet.size() + size);
    }
  }
  return wire;
}

enum class Radio : std::uint8_t { counts_samples, rounds_picoseconds, has_no_clock };

/// VITA 49 with a trailer. The radio that counts samples passes several seconds, and sends link
/// frames.
inline Wire radio_wire(Radio radio) {
  const bool linked = radio == Radio::counts_samples;
  const bool timed = radio != Radio::has_no_clock;
  const std::uint64_t words = timed ? 22 : 19;
  const std::uint64_t kinds = linked ? 0x50 : timed ? 0x60 : 0;
  Wire wire(kWirePackets);
  for (std::uint64_t number = 0; number < wire.size(); ++number) {
    WirePacket& packet = wire[number];
    if (linked) put(packet, 8, 0x56524c5000000000 | number % 4096 << 20U | (words + 3));
    put(packet, 4, 0x14000000 | (kinds | number % 16) << 16U | words);
    put(packet, 4, 9);
    if (timed) put(packet, 4, linked ? number * 16 / 9000 : 5);
    if (timed) put(packet, 8, linked ? number * 16 % 9000 : number * 1'000'000 / 3);
    packet.resize(4 * (words + (linked ? 3 : 0)));
  }
  return wire;
}

/// Interlaced RFC 4175 video with a contributing source in its headers.
inline Wire interlaced_wire(bool counts_within_picture) {
  Wire wire(kWirePackets);
  for (std::uint64_t number = 0; number < wire.size(); ++number) {
    const std::uint64_t field = number / 64;
    const std::uint64_t row = number % 64 / 4;
    WirePacket& packet = wire[number];
    put(packet, 4, (number % 64 == 63 ? 0x81e00000 : 0x81600000) | number);
    put(packet, 4, field / 2 * 3000);
    put(packet, 8, 0x0000000700000008);
    put(packet, 4, 64);
    put(packet, 2, field % 2 << 15U | (counts_within_picture ? 2 * row + field % 2 : row));
    put(packet, 2, number % 4 * 32);
    packet.resize(packet.size() + 64);
  }
  return wire;
}

}  // namespace headrace::test
