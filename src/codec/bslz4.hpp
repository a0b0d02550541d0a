// Bitshuffle and LZ4, in the form of a chunk of HDF5's filter 32008.
#pragma once

#include <cstddef>
#include <span>

#include "core/bytes.hpp"

namespace headrace::bslz4 {

/// The most bytes that a chunk of so many plain bytes can have.
std::size_t most_bytes(std::size_t plain_bytes, std::size_t element_bytes);
/// Returns the size of the chunk. `to` must have room for `most_bytes`.
std::size_t compress(Bytes plain, std::size_t element_bytes, std::span<std::byte> to);
/// Throws Error unless the chunk is valid, and fills `to` exactly.
void decompress(Bytes chunk, std::size_t element_bytes, std::span<std::byte> to);
/// Throws Error unless the chunk's header and block sizes suit so many plain bytes. It does not
/// look into the blocks.
void check_framing(Bytes chunk, std::size_t element_bytes, std::size_t plain_bytes);

}  // namespace headrace::bslz4
