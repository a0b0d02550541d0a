// GigE Vision blocks in which the image is not all there is. It has 16 lines of 256 bytes.
#pragma once

#include "wire_streams.hpp"

namespace headrace::test {

inline WirePacket& begin_gvsp(Wire& wire, std::uint64_t kind, std::uint64_t block,
                              std::uint64_t number) {
  WirePacket& packet = wire.emplace_back();
  put(packet, 8, (0x80 | kind) << 24U);
  put(packet, 8, block);
  put(packet, 4, number);
  return packet;
}

/// A confidence map, and then the image with 200 bytes to spare.
inline Wire multi_part_wire() {
  constexpr std::uint64_t kPartBytes = kWireFrameBytes + 200;
  Wire wire;
  for (std::uint64_t block = 1; wire.size() < kWirePackets; ++block) {
    std::uint64_t number = 0;
    WirePacket& leader = begin_gvsp(wire, 1, block, number++);
    put(leader, 4, 10);
    put(leader, 8, 1000 * block);
    for (const std::uint64_t type : {9UL, 1UL}) {
      for (const std::uint64_t word :
           {type << 16U, kPartBytes, 0x01080001UL, 0UL, 0UL, 0UL, 256UL, 16UL, 0UL, 0UL, 0UL, 0UL})
        put(leader, 4, word);
    }
    for (const std::uint64_t part : {0UL, 1UL}) {
      for (std::uint64_t at = 0; at < kPartBytes; at += 100) {
        WirePacket& data = begin_gvsp(wire, 7, block, number++);
        put(data, 8, part << 56U | (part * kPartBytes + at));
        data.resize(data.size() + std::min<std::uint64_t>(100, kPartBytes - at));
      }
    }
    WirePacket& trailer = begin_gvsp(wire, 2, block, number);
    put(trailer, 4, 10);
    for (const std::uint64_t type : {9UL, 1UL}) {
      for (const std::uint64_t word : {type << 16U, kPartBytes, 16UL, 0UL}) put(trailer, 4, word);
    }
  }
  return wire;
}

/// Chunk data, in which the image starts at byte 240.
inline Wire chunk_wire() {
  WirePacket chunks;
  for (const std::uint64_t bytes : {232UL, kWireFrameBytes}) {
    chunks.resize(chunks.size() + bytes);
    put(chunks, 8, bytes);
  }
  Wire wire;
  for (std::uint64_t block = 1; wire.size() < kWirePackets; ++block) {
    std::uint64_t number = 0;
    WirePacket& leader = begin_gvsp(wire, 1, block, number++);
    put(leader, 4, 4);
    put(leader, 8, 1000 * block);
    for (auto at = chunks.begin(); at != chunks.end();) {
      const auto end = at + std::min<std::ptrdiff_t>(100, chunks.end() - at);
      WirePacket& data = begin_gvsp(wire, 3, block, number++);
      data.insert(data.end(), at, end);
      at = end;
    }
    put(begin_gvsp(wire, 2, block, number), 8, std::uint64_t{4} << 32U | chunks.size());
  }
  return wire;
}

}  // namespace headrace::test
