// LZ4 in the form of a chunk of HDF5's filter 32004, and a check of LZ4 blocks.
//
// Such a chunk is framed like one of bslz4. Its blocks are not shuffled, the last has any size, and
// a block whose stored size is its plain size is not compressed.
#pragma once

#include <cstddef>
#include <span>

#include "core/bytes.hpp"

namespace headrace::lz4 {

/// Whether the bytes are an LZ4 block of exactly so many plain bytes. This only follows the
/// block's lengths and offsets, which is several times faster than decompressing it.
bool is_block_of(Bytes block, std::size_t plain_bytes);

/// Each of these two throws Error unless such a chunk would decompress to so many bytes.
void check_chunk(Bytes chunk, std::size_t plain_bytes);
void check_bslz4_chunk(Bytes chunk, std::size_t element_bytes, std::size_t plain_bytes);

/// Throws Error unless the chunk is valid, and fills `to` exactly.
void decompress(Bytes chunk, std::span<std::byte> to);

}  // namespace headrace::lz4
