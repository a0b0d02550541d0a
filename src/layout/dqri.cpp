#include "layout/dqri.hpp"

#include <isa-l/crc.h>

#include <array>

#include "core/fail.hpp"

namespace headrace {
namespace {

constexpr std::uint32_t kHeaderBytes = 38;
constexpr std::uint32_t kPayloadBytes = 8192;
constexpr std::uint32_t kMagic = 0x44515249;  // "DQRI"
constexpr std::uint16_t kVersionAndFlags = 0x0100;
constexpr std::uint16_t kPacketsPerBatch = 256;

namespace at {
constexpr std::uint32_t version = 4;
constexpr std::uint32_t header_length = 6;
constexpr std::uint32_t slot = 8;
constexpr std::uint32_t batch = 10;
constexpr std::uint32_t epoch = 14;
constexpr std::uint32_t sequence = 22;
constexpr std::uint32_t payload_length = 26;
constexpr std::uint32_t packets_per_batch = 28;
constexpr std::uint32_t checksum = 30;
constexpr std::uint32_t reserved = 34;
}  // namespace at

std::uint32_t checksum_of(const std::byte* header) {
  std::array<unsigned char, kHeaderBytes> copy{};
  std::memcpy(copy.data(), header, copy.size());
  std::memset(&copy[at::checksum], 0, sizeof(std::uint32_t));
  return ~crc32_iscsi(copy.data(), kHeaderBytes, ~0U);
}

const char* check(Bytes packet) {
  const auto u16 = [&](std::uint32_t offset) { return load_big<std::uint16_t>(&packet[offset]); };
  const auto u32 = [&](std::uint32_t offset) { return load_big<std::uint32_t>(&packet[offset]); };
  if (u32(0) != kMagic) return "it does not start with DQRI; is layout.preset right?";
  if (u16(at::version) != kVersionAndFlags) return "it is not DQRI version 1 with no flags";
  if (u32(at::checksum) != checksum_of(packet.data())) return "its header's CRC-32C is wrong";
  if (packet.size() != kHeaderBytes + kPayloadBytes || u16(at::payload_length) != kPayloadBytes) {
    return "a DQRI packet has 8230 bytes, 8192 of them payload";
  }
  if (load_big<std::uint64_t>(&packet[at::epoch]) == 0) return "its source epoch is 0";
  const bool consistent = u16(at::header_length) == kHeaderBytes && u32(at::reserved) == 0 &&
                          u16(at::packets_per_batch) == kPacketsPerBatch &&
                          u16(at::slot) < kPacketsPerBatch &&
                          u32(at::sequence) == u32(at::batch) * kPacketsPerBatch + u16(at::slot);
  return consistent ? nullptr : "its header's lengths, batch, slot and sequence disagree";
}

void seal(std::span<std::byte> header, std::size_t payload_bytes) {
  const auto sequence = load_big<std::uint32_t>(&header[at::sequence]);
  store_big(header.data(), kMagic);
  store_big(&header[at::version], kVersionAndFlags);
  store_big<std::uint16_t>(&header[at::header_length], kHeaderBytes);
  store_big(&header[at::slot], static_cast<std::uint16_t>(sequence % kPacketsPerBatch));
  store_big(&header[at::batch], sequence / kPacketsPerBatch);
  store_big(&header[at::payload_length], static_cast<std::uint16_t>(payload_bytes));
  store_big(&header[at::packets_per_batch], kPacketsPerBatch);
  store_big(&header[at::checksum], checksum_of(header.data()));
}

}  // namespace

LayoutSpec dqri_layout(std::uint32_t frame_bytes) {
  if (frame_bytes % kPayloadBytes != 0) {
    reject(
        "dqri carries {} bytes a packet, but a frame has {}; the usual frame is "
        "{{shape: [256, 256], dtype: uint16}}",
        kPayloadBytes, frame_bytes);
  }
  LayoutSpec spec;
  spec.epoch_field = spec.fields.size();
  spec.fields.push_back(Field::of_type("epoch", at::epoch, "u64be"));
  spec.fields.push_back(Field::of_type("slot", at::slot, "u16be"));
  spec.fields.push_back(Field::of_type("batch", at::batch, "u32be"));
  spec.fields.push_back(Field::of_type("sequence", at::sequence, "u32be"));
  const std::uint32_t packets = frame_bytes / kPayloadBytes;
  spec.id = Expression::parse(fmt::format("sequence / {}", packets), spec.fields);
  spec.position =
      Expression::parse(fmt::format("sequence % {} * {}", packets, kPayloadBytes), spec.fields);
  spec.payload_at = Expression(kHeaderBytes);
  spec.payload_size = Expression(kPayloadBytes);
  spec.code = {kHeaderBytes, check, seal};
  return spec;
}

}  // namespace headrace
