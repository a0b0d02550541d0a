#include "codec/lz4_chunk.hpp"

#include <lz4.h>

#include <algorithm>
#include <cstdint>

#include "codec/bslz4.hpp"
#include "core/fail.hpp"

namespace headrace::lz4 {
namespace {

/// Takes a block, with the size before it, from the front of `rest`.
Bytes take_block(Bytes& rest) {
  constexpr std::size_t kSize = sizeof(std::uint32_t);
  const std::size_t stored = rest.size() < kSize ? 0 : load_big<std::uint32_t>(rest.data());
  if (stored == 0 || stored > std::min<std::size_t>(rest.size() - kSize, LZ4_MAX_INPUT_SIZE))
    fail("the lz4 chunk is cut short or damaged");
  const Bytes block = rest.subspan(kSize, stored);
  rest = rest.subspan(kSize + stored);
  return block;
}

/// Calls `use(block, plain offset, plain size)` for each block, which returns whether it is valid.
template <typename Use>
void for_each_block(Bytes chunk, std::size_t plain_bytes, Use use) {
  if (chunk.size() < bslz4::kHeaderBytes || load_big<std::uint64_t>(chunk.data()) != plain_bytes)
    fail("the lz4 chunk does not say that it holds {} bytes, as a frame does", plain_bytes);
  const std::size_t block_bytes = load_big<std::uint32_t>(chunk.data() + sizeof(std::uint64_t));
  if (block_bytes == 0 || std::min(block_bytes, plain_bytes) > LZ4_MAX_INPUT_SIZE)
    fail("the lz4 chunk has blocks of {} bytes", block_bytes);
  Bytes rest = chunk.subspan(bslz4::kHeaderBytes);
  for (std::size_t at = 0; at < plain_bytes; at += block_bytes) {
    if (!use(take_block(rest), at, std::min(block_bytes, plain_bytes - at)))
      fail("the lz4 chunk's block for byte {} is not valid LZ4", at);
  }
  if (!rest.empty()) fail("the lz4 chunk has {} bytes after its last block", rest.size());
}

}  // namespace

bool is_block_of(Bytes block, std::size_t plain_bytes) {
  // The format's rules for the end of a block, on which decoders rely.
  constexpr std::size_t kLastLiterals = 5;
  constexpr std::size_t kLastMatchDistance = 12;
  constexpr std::size_t kShortestMatch = 4;
  const auto* const in = reinterpret_cast<const std::uint8_t*>(block.data());
  const std::size_t size = block.size();
  std::size_t at = 0;
  const auto length_from = [&](std::size_t length) {
    if (length < 15) return length;
    while (at < size) {
      length += in[at];
      if (in[at++] != 255) return length;
    }
    return plain_bytes + 1;
  };
  for (std::size_t made = 0; at < size;) {
    const unsigned token = in[at++];
    const std::size_t literals = length_from(token >> 4U);
    at += literals;
    made += literals;
    if (at + 2 > size) return at == size && made == plain_bytes;
    const std::size_t offset = load<std::uint16_t>(block.data() + at);
    at += 2;
    if (offset == 0 || offset > made || made + kLastMatchDistance > plain_bytes) return false;
    made += length_from(token & 15U) + kShortestMatch;
    if (made + kLastLiterals > plain_bytes) return false;
  }
  return false;
}

void check_chunk(Bytes chunk, std::size_t plain_bytes) {
  for_each_block(chunk, plain_bytes, [](Bytes block, std::size_t, std::size_t bytes) {
    return block.size() == bytes || is_block_of(block, bytes);
  });
}

void check_bslz4_chunk(Bytes chunk, std::size_t element_bytes, std::size_t plain_bytes) {
  const std::size_t in_blocks = plain_bytes - plain_bytes % (8 * element_bytes);
  for (const bslz4::ChunkPart& part : bslz4::split(chunk, element_bytes, plain_bytes)) {
    Bytes rest = part.stored;
    const std::size_t end = std::min(part.plain_offset + part.plain_bytes, in_blocks);
    for (std::size_t at = part.plain_offset; at < end; at += part.block_bytes) {
      if (!is_block_of(take_block(rest), std::min(part.block_bytes, end - at)))
        fail("the bslz4 chunk's block for byte {} is not valid LZ4", at);
    }
  }
}

void decompress(Bytes chunk, std::span<std::byte> to) {
  for_each_block(chunk, to.size(), [&](Bytes block, std::size_t at, std::size_t bytes) {
    if (block.size() == bytes) {
      std::ranges::copy(block, to.data() + at);
      return true;
    }
    const int size = static_cast<int>(bytes);
    return LZ4_decompress_safe(reinterpret_cast<const char*>(block.data()),
                               reinterpret_cast<char*>(to.data() + at),
                               static_cast<int>(block.size()), size) == size;
  });
}

}  // namespace headrace::lz4
