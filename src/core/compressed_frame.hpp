// A compressed stream `varies`, and each of its frames has one part: the bytes of an HDF5 chunk.
// The stream's `dtype` and `shape`, and the frames' missing ranges, are those of the plain frames.
#pragma once

#include <cstdint>

#include "core/units.hpp"
#include "headrace/types.hpp"

namespace headrace {

inline bool ends_in_compress(const std::vector<StageInfo>& stages) {
  return !stages.empty() && stages.back().type == "compress";
}

inline bool is_compressed(const StreamInfo& stream) {
  return stream.varies && ends_in_compress(stream.stages);
}

/// Turns the description of plain frames into that of compressed ones.
inline void describe_as_compressed(StreamInfo& stream) {
  stream.varies = true;
  stream.stages.push_back({"compress", R"({"codec":"bslz4"})"});
}

/// Turns it back.
inline void describe_as_plain(StreamInfo& stream) {
  stream.varies = false;
  stream.stages.pop_back();
}

/// Gives a compressed frame its part, and a size that leaves the next one in its batch aligned.
inline void lay_out_compressed(FrameInfo& frame, std::uint64_t chunk_bytes) {
  frame.parts = {{0, {DType::uint8, {chunk_bytes}}}};
  frame.size = round_up<std::uint64_t>(chunk_bytes, 16);
}

inline std::uint64_t chunk_bytes_of(const FrameInfo& frame) {
  return frame.parts.front().type.shape.front();
}

}  // namespace headrace
