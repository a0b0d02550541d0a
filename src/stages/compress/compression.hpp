// Turning each frame of a batch into a bslz4 chunk.
//
// The parts of a frame are compressed independently, each into a slot of scratch memory that has
// room for the worst case. A prefix sum of their sizes then says where each goes in the chunk.
#pragma once

#include <cstdint>

#include "stages/frames.hpp"

namespace headrace {

struct Compression {
  std::uint32_t plain_bytes;
  std::uint32_t element_bytes;
  /// The distance between two frames of the output.
  std::uint32_t chunk_stride;
};

/// Each `compress` writes the kept frames' chunks, and their sizes into `totals`. `scratch` has
/// `compression_scratch` bytes for each frame.
namespace cpu {
std::size_t compression_scratch(const Compression& compression);
void compress(const Compression& compression, const Frames& frames, std::byte* scratch,
              std::uint32_t* totals);
}  // namespace cpu
namespace cuda {
std::size_t compression_scratch(const Compression& compression);
void compress(const Compression& compression, const Frames& frames, std::byte* scratch,
              std::uint32_t* totals, CUstream_st* stream);
}  // namespace cuda

}  // namespace headrace
