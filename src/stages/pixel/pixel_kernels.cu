#include <algorithm>
#include "stages/pixel/pixel_map.hpp"
#include "stages/pixel/thread_tile.cuh"

namespace headrace::cuda {
namespace {

using Kind = Calibration::Kind;

constexpr std::uint32_t kGroups = 4;
// These launch bounds limit each thread's registers, so that enough loads are in flight.
constexpr int kBlocksPerSm = 6;
constexpr int kCalibratingBlocksPerSm = 4;
// This many blocks fill a large GPU several times over.
constexpr std::uint32_t kTargetBlocks = 4096;

template <typename ThreadTile>
__device__ void operate(const PixelMap& map, std::uint32_t first, std::uint32_t end,
                        ThreadTile& tile) {
#pragma unroll 1
  for (std::uint32_t i = first; i < end; ++i) {
    map.operations[i].apply([&](auto function) {
      ThreadTile::for_each_number([&](std::uint32_t group, std::uint32_t lane) {
        tile.numbers[group][lane] = function(tile.numbers[group][lane]);
      });
    });
  }
}

template <typename ThreadTile>
__device__ void fetch(const PixelMap& map, const std::byte* batch, std::size_t start,
                      typename ThreadTile::Indices indices, ThreadTile& tile) {
  if (map.packing.bits != 0)
    return tile.unpack(map.packing, batch + start * map.packing.bits / 8, indices);
  tile.load(map.from, batch, start, indices);
}

template <typename Number, std::uint32_t Width>
__global__ void __launch_bounds__(kThreads, sizeof(Number) == 4 ? kBlocksPerSm : 3)
    map_kernel(const __grid_constant__ PixelMap map, const Frames frames) {
  using Numbers = ThreadTile<Number, kGroups, Width>;
  const typename Numbers::Indices indices{(blockIdx.x * kGroups * kThreads + threadIdx.x) * Width,
                                          kThreads * Width, map.elements};
  const std::size_t frame = std::size_t{blockIdx.z} * gridDim.y + blockIdx.y;
  if (frame >= frames.count) return;
  Numbers tile;
  if constexpr (std::is_same_v<Number, ExactInteger>) {
    tile.load(map.from, frames.from, frame * map.elements, indices);
  } else {
    fetch(map, frames.from, frame * map.elements, indices, tile);
    operate(map, 0, map.count, tile);
  }
  tile.store(map.to, frames.to, frame * map.elements, indices);
}

/// With the rounded reciprocal, one correction gives the rounded quotient, unless the dividend is
/// near the ends of float32's range. It takes a third of a division's time.
__device__ float quotient(float dividend, float divisor, float reciprocal) {
  const float guess = dividend * reciprocal;
  return isinf(guess) ? guess : fmaf(fmaf(-guess, divisor, dividend), reciprocal, guess);
}

__device__ __noinline__ float switched(const Calibration calibration, float number,
                                       std::uint32_t pixel, std::uint32_t pixels) {
  return calibration.switched(number, pixel, pixels);
}

/// A thread keeps its pixels' constants in registers, and applies them to many frames. Each group
/// of its tile comes from a different frame.
template <std::uint32_t Width>
__global__ void __launch_bounds__(kThreads, kCalibratingBlocksPerSm)
    calibrate_kernel(const __grid_constant__ PixelMap map, const Frames frames) {
  using Numbers = ThreadTile<float, kGroups, Width>;
  using Constants = Pack<float, Width>;
  const std::uint32_t pixel = (blockIdx.x * kThreads + threadIdx.x) * Width;
  if (pixel >= map.elements) return;
  const Constants subtract = *reinterpret_cast<const Constants*>(map.calibration.subtract + pixel);
  const Constants divide = *reinterpret_cast<const Constants*>(map.calibration.divide + pixel);
  Constants reciprocal;
#pragma unroll
  for (std::uint32_t lane = 0; lane < Width; ++lane)
    reciprocal.lanes[lane] = __frcp_rn(divide.lanes[lane]);
  const auto usual = [&](float number, std::uint32_t lane) {
    return quotient(number - subtract.lanes[lane], divide.lanes[lane], reciprocal.lanes[lane]);
  };

  for (std::uint32_t frame = blockIdx.y * kGroups; frame < frames.count;
       frame += gridDim.y * kGroups) {
    const typename Numbers::Indices indices{
        pixel, map.elements, std::min(frames.count - frame, +kGroups) * map.elements};
    const std::size_t start = std::size_t{frame} * map.elements;
    Numbers tile;
    fetch(map, frames.from, start, indices, tile);
    operate(map, 0, map.leading, tile);
#pragma unroll
    for (auto& numbers : tile.numbers) {
      float highest = numbers[0];
#pragma unroll
      for (const float number : numbers) highest = fmaxf(highest, number);
      if (map.calibration.kind == Kind::jungfrau && highest >= Calibration::kFirstGainEnd) {
#pragma unroll
        for (std::uint32_t lane = 0; lane < Width; ++lane) {
          numbers[lane] = numbers[lane] >= Calibration::kFirstGainEnd
                              ? switched(map.calibration, numbers[lane], pixel + lane, map.elements)
                              : usual(numbers[lane], lane);
        }
      } else {
#pragma unroll
        for (std::uint32_t lane = 0; lane < Width; ++lane)
          numbers[lane] = usual(numbers[lane], lane);
      }
    }
    operate(map, map.leading, map.count, tile);
    tile.store(map.to, frames.to, start, indices);
  }
}

template <std::uint32_t Width>
void launch_map(const PixelMap& map, const Frames& frames, cudaStream_t stream) {
  if (map.calibration.kind != Kind::none) {
    const unsigned tiles = blocks_for(map.elements, std::size_t{kThreads} * Width);
    const dim3 blocks(
        tiles, std::min(blocks_for(frames.count, kGroups), blocks_for(kTargetBlocks, tiles)));
    calibrate_kernel<Width><<<blocks, kThreads, 0, stream>>>(map, frames);
    return;
  }
  const unsigned rows = std::min(frames.count, 0xffffU);
  const dim3 blocks(blocks_for(map.elements, std::size_t{kGroups} * kThreads * Width), rows,
                    blocks_for(frames.count, rows));
  if (map.integers_only) {
    map_kernel<ExactInteger, Width><<<blocks, kThreads, 0, stream>>>(map, frames);
  } else {
    map_kernel<float, Width><<<blocks, kThreads, 0, stream>>>(map, frames);
  }
}

}  // namespace

void map(const PixelMap& map, const Frames& frames, cudaStream_t stream) {
  if (map.elements % 4 == 0) {
    launch_map<4>(map, frames, stream);
  } else {
    launch_map<1>(map, frames, stream);
  }
}

}  // namespace headrace::cuda
