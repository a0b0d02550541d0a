#include "tools/inspect/records.hpp"

#include <bit>

namespace headrace::inspect {
namespace {

bool counts_up(Bytes packet, Field field, std::uint32_t count, std::uint32_t stride) {
  const std::uint64_t first = field.read(packet);
  for (std::uint32_t index = 1; index < count; ++index) {
    field.at += stride;
    if (field.end() > packet.size() || field.read(packet) != first + index) return false;
  }
  return true;
}

}  // namespace

std::optional<Records> find_records(const Sample& sample) {
  constexpr std::uint32_t kMaxNumberOffset = 126;
  constexpr std::uint32_t kMinRecordBytes = 16;
  constexpr std::uint32_t kMinRecords = 8;
  for (std::uint32_t stride = kMinRecordBytes; stride * kMinRecords <= sample.size; ++stride) {
    for (std::uint32_t at = 0; at <= kMaxNumberOffset; at += 2) {
      const std::uint32_t count = sample.size / stride;
      const std::uint32_t rest = sample.size % stride;
      for (const std::endian order : {std::endian::little, std::endian::big}) {
        const Field number{"", at, 2, order, 0, 16};
        if (at >= rest + stride || !counts_up(sample.head, number, count, stride)) continue;
        const std::uint32_t header = rest <= at ? rest : std::bit_floor(at);
        return Records{number, count, stride, {header, rest - header}};
      }
    }
  }
  return std::nullopt;
}

}  // namespace headrace::inspect
