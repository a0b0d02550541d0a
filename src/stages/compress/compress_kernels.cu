#include <algorithm>

#include "compute/cuda/copy.cuh"
#include "compute/cuda/scan.cuh"
#include "stages/compress/block_encoder.hpp"
#include "stages/compress/compression.hpp"

namespace headrace::cuda {
namespace {

static_assert(bslz4::kLanes == kWarp);
constexpr std::uint32_t kSizeBytes = sizeof(std::uint32_t);

struct Warp {
  template <typename Function>
  __device__ static void each(Function function) {
    function(threadIdx.x);
    __syncwarp();
  }
  template <typename Function>
  __device__ static std::uint32_t first(Function function) {
    const std::uint32_t own = function(threadIdx.x);
    const std::uint32_t lanes = __ballot_sync(kWholeWarp, own != 0);
    __syncwarp();
    return lanes == 0 ? 0 : __shfl_sync(kWholeWarp, own, __ffs(static_cast<int>(lanes)) - 1);
  }
};

struct Extent {
  std::uint32_t size;
  /// Where the block begins in its chunk.
  std::uint32_t offset;
};

/// A frame's blocks. The scratch memory of a batch has a slot for each block of each frame, and
/// then an Extent for each.
struct Blocks {
  explicit Blocks(const Compression& compression) {
    constexpr auto kWhole = static_cast<std::uint32_t>(bslz4::kBlockBytes);
    bytes = compression.plain_bytes - compression.plain_bytes % (8 * compression.element_bytes);
    count = (bytes + kWhole - 1) / kWhole;
    slot_bytes = (bslz4::most_encoded(std::min(bytes, kWhole)) + kVector - 1) / kVector * kVector;
  }

  /// The plain bytes that are in blocks. The rest are left over.
  std::uint32_t bytes;
  std::uint32_t count;
  std::uint32_t slot_bytes;
};

struct Job {
  Compression compression;
  Blocks blocks;
  Frames frames;
  std::byte* slots;
  Extent* extents;
};

__device__ std::byte big_endian_byte(std::uint32_t value, std::uint32_t index) {
  return static_cast<std::byte>(value >> (24 - 8 * index));
}

/// Each thread block is one warp, so that a block which takes long holds up no other's memory.
template <std::uint32_t Width>
__global__ void __launch_bounds__(kWarp) encode_kernel(const Job job) {
  __shared__ bslz4::EncoderMemory memory;
  const std::size_t frame = blockIdx.x / job.blocks.count;
  if (job.frames.keep[frame] == 0) return;
  const std::uint32_t start = blockIdx.x % job.blocks.count * bslz4::kBlockBytes;
  std::byte* const slot = job.slots + std::size_t{blockIdx.x} * job.blocks.slot_bytes;
  bslz4::BlockEncoder<Warp> encoder(
      memory, std::min<std::uint32_t>(job.blocks.bytes - start, +bslz4::kBlockBytes),
      reinterpret_cast<std::uint8_t*>(slot));
  const std::uint32_t size =
      encoder.encode<Width>(job.frames.from + frame * job.compression.plain_bytes + start);
  if (threadIdx.x == 0) job.extents[blockIdx.x].size = size;
}

/// One thread block for each frame gives its blocks their offsets, and writes the rest of its
/// chunk: the header and the elements that are left over.
__global__ void lay_out_kernel(const Job job, std::uint32_t* totals) {
  const std::size_t frame = blockIdx.x;
  if (job.frames.keep[frame] == 0) return;
  Extent* const extents = job.extents + frame * job.blocks.count;
  const std::uint32_t each = (job.blocks.count + kThreads - 1) / kThreads;
  const std::uint32_t first = threadIdx.x * each;
  const std::uint32_t end = std::min(first + each, job.blocks.count);
  std::uint32_t own = 0;
#pragma unroll 8
  for (std::uint32_t i = first; i < end; ++i) own += kSizeBytes + extents[i].size;
  const Scan sums = scan(own);
  std::uint32_t offset = bslz4::kHeaderBytes + sums.before;
#pragma unroll 8
  for (std::uint32_t i = first; i < end; ++i) {
    extents[i].offset = offset;
    offset += kSizeBytes + extents[i].size;
  }

  const std::uint32_t plain_bytes = job.compression.plain_bytes;
  std::byte* const chunk = job.frames.to + frame * job.compression.chunk_stride;
  if (threadIdx.x < kSizeBytes) {
    chunk[threadIdx.x] = {};
    chunk[kSizeBytes + threadIdx.x] = big_endian_byte(plain_bytes, threadIdx.x);
    chunk[2 * kSizeBytes + threadIdx.x] = big_endian_byte(bslz4::kBlockBytes, threadIdx.x);
  }
  const std::uint32_t blocks_end = bslz4::kHeaderBytes + sums.total;
  const std::uint32_t left_over = plain_bytes - job.blocks.bytes;
  if (threadIdx.x < left_over) {
    chunk[blocks_end + threadIdx.x] =
        job.frames.from[frame * plain_bytes + job.blocks.bytes + threadIdx.x];
  }
  if (threadIdx.x == 0) totals[frame] = blocks_end + left_over;
}

/// One warp for each block moves it from its slot into the chunk.
__global__ void pack_kernel(const Job job) {
  const std::uint32_t block = blockIdx.x * (kThreads / kWarp) + threadIdx.x / kWarp;
  const std::uint32_t lane = threadIdx.x % kWarp;
  const std::size_t frame = block / job.blocks.count;
  if (frame >= job.frames.count || job.frames.keep[frame] == 0) return;
  const Extent extent = job.extents[block];
  std::byte* const to = job.frames.to + frame * job.compression.chunk_stride + extent.offset;
  if (lane < kSizeBytes) to[lane] = big_endian_byte(extent.size, lane);
  copy_together(job.slots + std::size_t{block} * job.blocks.slot_bytes, to + kSizeBytes,
                extent.size, lane, kWarp);
}

auto encode_kernel_for(std::uint32_t element_bytes) {
  switch (element_bytes) {
    case 1:
      return encode_kernel<1>;
    case 2:
      return encode_kernel<2>;
    case 4:
      return encode_kernel<4>;
    case 8:
      return encode_kernel<8>;
    default:
      return encode_kernel<16>;
  }
}

}  // namespace

std::size_t compression_scratch(const Compression& compression) {
  const Blocks blocks(compression);
  return blocks.count * (blocks.slot_bytes + sizeof(Extent));
}

void compress(const Compression& compression, const Frames& frames, std::byte* scratch,
              std::uint32_t* totals, cudaStream_t stream) {
  const Blocks blocks(compression);
  const std::uint32_t count = frames.count * blocks.count;
  const Job job{compression, blocks, frames, scratch,
                reinterpret_cast<Extent*>(scratch + std::size_t{count} * blocks.slot_bytes)};
  if (count > 0) encode_kernel_for(compression.element_bytes)<<<count, kWarp, 0, stream>>>(job);
  lay_out_kernel<<<frames.count, kThreads, 0, stream>>>(job, totals);
  if (count > 0) pack_kernel<<<blocks_for(count, kThreads / kWarp), kThreads, 0, stream>>>(job);
}

}  // namespace headrace::cuda
