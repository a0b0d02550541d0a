#include <algorithm>
#include <utility>

#include "codec/bslz4.hpp"
#include "core/units.hpp"
#include "stages/compress/compression.hpp"
#include "stages/frame_loops.hpp"

namespace headrace::cpu {
namespace {

constexpr std::size_t kPartBytes = 8 * bslz4::kBlockBytes;

/// The scratch memory of one part: this, and then the compressed bytes.
struct alignas(16) SlotHead {
  std::uint32_t size;
  std::uint32_t offset;
};

struct Slots {
  explicit Slots(const Compression& compression)
      : count(divide_up<std::size_t>(compression.plain_bytes, kPartBytes)),
        part_bytes(std::min<std::size_t>(compression.plain_bytes, kPartBytes)),
        stride(sizeof(SlotHead) + bslz4::most_bytes(part_bytes)) {}

  std::size_t count;
  std::size_t part_bytes;
  std::size_t stride;
};

}  // namespace

std::size_t compression_scratch(const Compression& compression) {
  const Slots slots(compression);
  return slots.count * slots.stride;
}

void compress(const Compression& compression, const Frames& frames, std::byte* scratch,
              std::uint32_t* totals) {
  const Slots slots(compression);
  const auto slot_of = [&](std::size_t frame, std::size_t part) {
    return reinterpret_cast<SlotHead*>(scratch + (frame * slots.count + part) * slots.stride);
  };
  const auto for_each_part = [&](auto function) {
    for_each_tile(frames, slots.count, slots.part_bytes, [&](const Tile& tile) {
      for (std::size_t part = tile.first; part < tile.end; ++part)
        function(tile.frame, part, slot_of(tile.frame, part));
    });
  };

  for_each_part([&](std::size_t frame, std::size_t part, SlotHead* slot) {
    const Bytes rest = Bytes(frames.from + frame * compression.plain_bytes, compression.plain_bytes)
                           .subspan(part * kPartBytes);
    slot->size = static_cast<std::uint32_t>(
        bslz4::compress_part(rest.first(std::min(rest.size(), kPartBytes)),
                             compression.element_bytes, reinterpret_cast<std::byte*>(slot + 1)));
  });
  for (std::size_t frame = 0; frame < frames.count; ++frame) {
    if (frames.keep[frame] == 0) continue;
    bslz4::write_header(compression.plain_bytes, frames.to + frame * compression.chunk_stride);
    std::uint32_t total = bslz4::kHeaderBytes;
    for (std::size_t part = 0; part < slots.count; ++part) {
      SlotHead& slot = *slot_of(frame, part);
      slot.offset = std::exchange(total, total + slot.size);
    }
    totals[frame] = total;
  }
  for_each_part([&](std::size_t frame, std::size_t /*part*/, const SlotHead* slot) {
    std::memcpy(frames.to + frame * compression.chunk_stride + slot->offset, slot + 1, slot->size);
  });
}

}  // namespace headrace::cpu
