#include <isa-l/crc.h>

#include <array>

#include "core/fail.hpp"
#include "layout/coalesce.hpp"
#include "presets/dqri/dqri.hpp"

namespace headrace {
namespace dqri {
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

const char* fault_of(Bytes packet, std::size_t size) {
  const auto u16 = [&](std::uint32_t offset) { return load_big<std::uint16_t>(&packet[offset]); };
  const auto u32 = [&](std::uint32_t offset) { return load_big<std::uint32_t>(&packet[offset]); };
  if (u32(0) != kMagic) return "it does not start with DQRI; is layout.preset right?";
  if (u16(at::version) != kVersionAndFlags) return "it is not DQRI version 1 with no flags";
  if (u32(at::checksum) != checksum_of(packet.data())) return "its header's CRC-32C is wrong";
  if (size != kHeaderBytes + kPayloadBytes || u16(at::payload_length) != kPayloadBytes) {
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

class Reader final : public Format {
 public:
  [[nodiscard]] std::unique_ptr<Format> clone_for_thread() const override {
    return std::make_unique<Reader>();
  }

  ParseResult read(const Datagram& datagram, ParsedHeader& parsed) override {
    if (datagram.head.size() < kHeaderBytes) return ParseResult::too_short;
    if (const char* fault = fault_of(datagram.head, datagram.size))
      return parsed.because(ParseResult::failed_check, fault);
    parsed.payload_at = kHeaderBytes;
    parsed.payload_size = kPayloadBytes;
    return ParseResult::fragment;
  }

  void coalesce(Coalescer& coalescer, ParsedHeader& /*parsed*/) override {
    while (const Datagram* next = coalescer.next()) {
      if (fault_of(next->head, next->size) != nullptr || !coalescer.take()) return;
    }
  }

  [[nodiscard]] std::uint32_t choose_payload(std::uint32_t wanted) const override {
    if (wanted != 0 && wanted != kPayloadBytes)
      reject("a DQRI payload has {} bytes", kPayloadBytes);
    return kPayloadBytes;
  }
  [[nodiscard]] std::uint32_t header_bytes(std::uint32_t /*payload*/) const override {
    return kHeaderBytes;
  }
  /// The checksum covers the sequence number, so the whole header counts as a counter.
  void write(const Outgoing& /*packet*/) const override {}
  void write_counters(std::span<std::byte> header, const Place& packet) const override {
    seal(header, packet.size);
  }
};

}  // namespace
}  // namespace dqri

LayoutSpec dqri_layout(std::uint32_t frame_bytes) {
  using dqri::kPayloadBytes;
  namespace at = dqri::at;
  if (frame_bytes % kPayloadBytes != 0) {
    reject(
        "dqri carries {} bytes a packet, but a frame has {}; the usual frame is "
        "{{shape: [256, 256], dtype: uint16}}",
        kPayloadBytes, frame_bytes);
  }
  LayoutSpec spec;
  spec.epoch_field = spec.add(Field::of_type("epoch", at::epoch, "u64be"));
  spec.add(Field::of_type("slot", at::slot, "u16be"));
  spec.add(Field::of_type("batch", at::batch, "u32be"));
  spec.add(Field::of_type("sequence", at::sequence, "u32be"));
  const std::uint32_t packets = frame_bytes / kPayloadBytes;
  spec.id = Expression::parse(fmt::format("sequence / {}", packets), spec.fields);
  spec.position =
      Expression::parse(fmt::format("sequence % {} * {}", packets, kPayloadBytes), spec.fields);
  spec.code = {[](const LayoutSpec&) { return std::make_unique<dqri::Reader>(); },
               dqri::kHeaderBytes, dqri::kHeaderBytes};
  return spec;
}

}  // namespace headrace
