#include "codec/bslz4.hpp"

#include <lz4.h>

#include <algorithm>
#include <array>
#include <memory>

#include "codec/bit_planes.hpp"
#include "core/fail.hpp"
#include "core/units.hpp"

namespace headrace::bslz4 {
namespace {

constexpr std::size_t kSizeBytes = sizeof(std::uint32_t);
constexpr std::size_t kPartBytes = 256 * kKiB;

/// The plain size of the next block, or 0 if only left-over elements remain.
std::size_t next_block(std::size_t left, std::size_t block_bytes, std::size_t element_bytes) {
  return left >= block_bytes ? block_bytes : left - left % (8 * element_bytes);
}

void check_elements(std::size_t plain_bytes, std::size_t element_bytes) {
  if (!std::has_single_bit(element_bytes) || element_bytes > kMaxElementBytes)
    fail("bslz4 takes elements of 1, 2, 4, 8 or 16 bytes, not {}", element_bytes);
  if (plain_bytes % element_bytes != 0)
    fail("{} bytes are not a whole number of {}-byte elements", plain_bytes, element_bytes);
}

/// Returns the plain size of a block.
std::size_t read_header(Bytes chunk, std::size_t element_bytes, std::size_t plain_bytes) {
  check_elements(plain_bytes, element_bytes);
  if (chunk.size() < kHeaderBytes)
    fail("the bslz4 chunk has {} bytes, too few for its header", chunk.size());
  if (const auto said = load_big<std::uint64_t>(chunk.data()); said != plain_bytes)
    fail("the bslz4 chunk says that it holds {} bytes, but a frame has {}", said, plain_bytes);
  const std::size_t block = load_big<std::uint32_t>(chunk.data() + sizeof(std::uint64_t));
  if (block % (8 * element_bytes) != 0 || std::min(block, plain_bytes) > LZ4_MAX_INPUT_SIZE) {
    fail("the bslz4 chunk has blocks of {} bytes, which do not suit {}-byte elements", block,
         element_bytes);
  }
  // The filter reads 0 as its default.
  return block == 0 ? kBlockBytes : block;
}

}  // namespace

std::size_t most_bytes(std::size_t plain_bytes) {
  return round_up<std::size_t>(plain_bytes + plain_bytes / 8 + 64, 16);
}

void write_header(std::size_t plain_bytes, std::byte* to) {
  store_big<std::uint64_t>(to, plain_bytes);
  store_big<std::uint32_t>(to + sizeof(std::uint64_t), kBlockBytes);
}

std::size_t compress_part(Bytes plain, std::size_t element_bytes, std::byte* to) {
  alignas(64) std::array<std::byte, kBlockBytes> planes;
  std::byte* at = to;
  while (const std::size_t bytes = next_block(plain.size(), kBlockBytes, element_bytes)) {
    to_bit_planes(plain.data(), planes.data(), bytes / element_bytes, element_bytes);
    const int size = static_cast<int>(bytes);
    const int stored = LZ4_compress_default(reinterpret_cast<const char*>(planes.data()),
                                            reinterpret_cast<char*>(at + kSizeBytes), size,
                                            LZ4_compressBound(size));
    store_big(at, static_cast<std::uint32_t>(stored));
    at += kSizeBytes + static_cast<std::size_t>(stored);
    plain = plain.subspan(bytes);
  }
  return static_cast<std::size_t>(std::ranges::copy(plain, at).out - to);
}

std::size_t compress(Bytes plain, std::size_t element_bytes, std::span<std::byte> to) {
  check_elements(plain.size(), element_bytes);
  if (const std::size_t most = most_bytes(plain.size()); to.size() < most)
    fail("compressing {} bytes needs room for {}, not {}", plain.size(), most, to.size());
  write_header(plain.size(), to.data());
  return kHeaderBytes + compress_part(plain, element_bytes, to.data() + kHeaderBytes);
}

std::vector<ChunkPart> split(Bytes chunk, std::size_t element_bytes, std::size_t plain_bytes) {
  const std::size_t block = read_header(chunk, element_bytes, plain_bytes);
  std::vector<ChunkPart> parts;
  std::size_t at = kHeaderBytes;
  std::size_t done = 0;
  std::size_t part_at = at;
  std::size_t part_done = 0;
  const auto end_part = [&] {
    parts.push_back({chunk.subspan(part_at, at - part_at), block, part_done, done - part_done});
    part_at = at;
    part_done = done;
  };
  while (const std::size_t bytes = next_block(plain_bytes - done, block, element_bytes)) {
    if (done - part_done >= kPartBytes) end_part();
    const std::size_t left = chunk.size() - at;
    const std::size_t stored = left < kSizeBytes ? 0 : load_big<std::uint32_t>(&chunk[at]);
    if (stored == 0 || stored > left - kSizeBytes || stored > LZ4_MAX_INPUT_SIZE)
      fail("the bslz4 chunk is cut short or damaged at byte {} of {}", at, chunk.size());
    at += kSizeBytes + stored;
    done += bytes;
  }
  at += plain_bytes - done;
  done = plain_bytes;
  if (at != chunk.size())
    fail("the bslz4 chunk has {} bytes, but its blocks add up to {}", chunk.size(), at);
  end_part();
  return parts;
}

void check_framing(Bytes chunk, std::size_t element_bytes, std::size_t plain_bytes) {
  split(chunk, element_bytes, plain_bytes);
  if (const std::size_t most = most_bytes(plain_bytes); chunk.size() > most) {
    fail("the bslz4 chunk has {} bytes, but one of {} plain bytes may have {}; use larger blocks",
         chunk.size(), plain_bytes, most);
  }
}

void decompress_part(const ChunkPart& part, std::size_t element_bytes, std::byte* plain) {
  const std::size_t most = std::min(part.block_bytes, part.plain_bytes);
  // NOLINTNEXTLINE(modernize-avoid-c-arrays): a vector would zero the bytes first.
  const auto planes = std::make_unique_for_overwrite<std::byte[]>(most);
  Bytes rest = part.stored;
  std::span<std::byte> to(plain + part.plain_offset, part.plain_bytes);
  while (const std::size_t bytes = next_block(to.size(), part.block_bytes, element_bytes)) {
    // The sizes are checked again, as the chunk may lie in memory that another process writes.
    const std::size_t stored = rest.size() < kSizeBytes ? 0 : load_big<std::uint32_t>(rest.data());
    const int size = static_cast<int>(bytes);
    if (stored == 0 ||
        stored > std::min<std::size_t>(rest.size() - kSizeBytes, LZ4_MAX_INPUT_SIZE) ||
        LZ4_decompress_safe(reinterpret_cast<const char*>(rest.data() + kSizeBytes),
                            reinterpret_cast<char*>(planes.get()), static_cast<int>(stored),
                            size) != size)
      fail("the bslz4 chunk's block for byte {} is not valid LZ4", to.data() - plain);
    from_bit_planes(planes.get(), to.data(), bytes / element_bytes, element_bytes);
    rest = rest.subspan(kSizeBytes + stored);
    to = to.subspan(bytes);
  }
  if (rest.size() != to.size()) fail("the bslz4 chunk changed while it was read");
  std::ranges::copy(rest, to.begin());
}

void decompress(Bytes chunk, std::size_t element_bytes, std::span<std::byte> to) {
  for (const ChunkPart& part : split(chunk, element_bytes, to.size()))
    decompress_part(part, element_bytes, to.data());
}

}  // namespace headrace::bslz4
