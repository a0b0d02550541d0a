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

/// A kernel has only one way to unpack, so that the others cost it no registers.
enum class Unpacking : std::uint8_t { none, groups, any };

template <Unpacking Way, typename ThreadTile>
__device__ void fetch(const PixelMap& map, const std::byte* batch, std::size_t start,
                      typename ThreadTile::Indices indices, ThreadTile& tile) {
  if (Way == Unpacking::none || map.packing.bits == 0)
    return tile.load(map.from, batch, start, indices);
  const std::byte* const frame = batch + start * map.packing.stride() / 8;
  if constexpr (Way == Unpacking::groups) tile.unpack_groups(map.packing, frame, indices);
  if constexpr (Way == Unpacking::any) tile.unpack(map.packing, frame, indices);
}

template <typename Number, std::uint32_t Width, Unpacking Way>
__global__ void __launch_bounds__(kThreads, sizeof(Number) == 4 ? kBlocksPerSm : 3)
    map_kernel(const __grid_constant__ PixelMap map, const Frames frames) {
  using Numbers = ThreadTile<Number, kGroups, Width>;
  const typename Numbers::Indices indices{(blockIdx.x * kGroups * kThreads + threadIdx.x) * Width,
                                          kThreads * Width, map.elements};
  const std::size_t frame = std::size_t{blockIdx.z} * gridDim.y + blockIdx.y;
  if (frame >= frames.count) return;
  Numbers tile;
  fetch<Way>(map, frames.from, frame * map.elements, indices, tile);
  if constexpr (std::is_same_v<Number, float>) operate(map, 0, map.count, tile);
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
template <std::uint32_t Width, Unpacking Way>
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
    fetch<Way>(map, frames.from, start, indices, tile);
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

template <std::uint32_t Width, Unpacking Way>
void launch_calibration(const PixelMap& map, const Frames& frames, cudaStream_t stream) {
  const unsigned tiles = blocks_for(map.elements, std::size_t{kThreads} * Width);
  const dim3 blocks(tiles,
                    std::min(blocks_for(frames.count, kGroups), blocks_for(kTargetBlocks, tiles)));
  calibrate_kernel<Width, Way><<<blocks, kThreads, 0, stream>>>(map, frames);
}

template <typename Number, std::uint32_t Width, Unpacking Way>
void launch_map(const PixelMap& map, const Frames& frames, cudaStream_t stream) {
  const unsigned rows = std::min(frames.count, 0xffffU);
  const dim3 blocks(blocks_for(map.elements, std::size_t{kGroups} * kThreads * Width), rows,
                    blocks_for(frames.count, rows));
  map_kernel<Number, Width, Way><<<blocks, kThreads, 0, stream>>>(map, frames);
}

}  // namespace

void map(const PixelMap& map, const Frames& frames, cudaStream_t stream) {
  using enum Unpacking;
  const bool has_fours = map.elements % 4 == 0;
  const bool is_usual = has_fours && (map.packing.bits == 0 || map.packing.has_groups());
  if (map.calibration.kind != Kind::none) {
    if (is_usual) return launch_calibration<4, groups>(map, frames, stream);
    return launch_calibration<1, any>(map, frames, stream);
  }
  if (map.integers_only) {
    if (has_fours && map.packing.bits == 0)
      return launch_map<ExactInteger, 4, none>(map, frames, stream);
    return launch_map<ExactInteger, 1, any>(map, frames, stream);
  }
  if (is_usual) return launch_map<float, 4, groups>(map, frames, stream);
  if (has_fours) return launch_map<float, 4, any>(map, frames, stream);
  launch_map<float, 1, any>(map, frames, stream);
}

}  // namespace headrace::cuda
