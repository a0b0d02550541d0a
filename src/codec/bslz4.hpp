// Bitshuffle and LZ4, in the form of a chunk of HDF5's filter 32008.
//
// A chunk begins with the number of plain bytes (64 bits) and the plain size of a block (32 bits).
// Each block follows as its stored size (32 bits) and an LZ4 block of its bit planes. All three
// numbers are big-endian. The last block may be shorter, but has a multiple of 8 elements, and the
// elements that are then left over end the chunk as they are.
#pragma once

#include <cstddef>
#include <span>
#include <vector>

#include "core/bytes.hpp"

namespace headrace::bslz4 {

inline constexpr std::size_t kHeaderBytes = 12;
/// The plain size of the blocks that Headrace writes. It is also the bitshuffle library's default.
inline constexpr std::size_t kBlockBytes = 8192;

/// The most bytes that a chunk of so many plain bytes may have, which is a multiple of 16. It
/// leaves room for noise in the smaller blocks of other writers.
std::size_t most_bytes(std::size_t plain_bytes);
/// Returns the size of the chunk. `to` must have room for `most_bytes`.
std::size_t compress(Bytes plain, std::size_t element_bytes, std::span<std::byte> to);
/// Throws Error unless the chunk is valid, and fills `to` exactly.
void decompress(Bytes chunk, std::size_t element_bytes, std::span<std::byte> to);
/// Throws Error unless the chunk's header and block sizes suit so many plain bytes, and it is
/// within `most_bytes`. It does not look into the blocks.
void check_framing(Bytes chunk, std::size_t element_bytes, std::size_t plain_bytes);

// The rest lets several threads share one chunk.

void write_header(std::size_t plain_bytes, std::byte* to);
/// Compresses a part of the plain bytes, without a header. Each part but the last must be a
/// multiple of kBlockBytes. `to` must have room for the part's `most_bytes`.
std::size_t compress_part(Bytes plain, std::size_t element_bytes, std::byte* to);

/// Consecutive blocks of a chunk.
struct ChunkPart {
  Bytes stored;
  std::size_t block_bytes;
  std::size_t plain_offset;
  std::size_t plain_bytes;
};
/// Cuts a chunk into parts of about 256 KiB of plain bytes. Throws Error as `check_framing` does.
std::vector<ChunkPart> split(Bytes chunk, std::size_t element_bytes, std::size_t plain_bytes);
/// Fills the part's range of the frame at `plain`. Throws Error if a block is not valid.
void decompress_part(const ChunkPart& part, std::size_t element_bytes, std::byte* plain);

}  // namespace headrace::bslz4
