#include <algorithm>

#include "stages/normalize/planes.hpp"
#include "stages/pixel/thread_tile.cuh"

namespace headrace::cuda {
namespace {

constexpr std::uint32_t kChannelsAtOnce = 4;

/// A thread takes four pixels.
template <std::uint32_t Channels>
__global__ void few_planes_kernel(const __grid_constant__ Planes planes, const Frames frames) {
  const std::uint32_t pixel = (blockIdx.x * kThreads + threadIdx.x) * 4;
  if (pixel >= planes.pixels) return;
  const std::uint32_t elements = planes.pixels * Channels;
  using Numbers = ThreadTile<float, Channels, 4>;
  for (std::uint32_t frame = blockIdx.y; frame < frames.count; frame += gridDim.y) {
    Numbers interleaved;
    Numbers planar;
    interleaved.load(planes.from, frames.from, std::size_t{frame} * elements,
                     {pixel * Channels, 4, elements});
    Numbers::for_each_number([&](std::uint32_t channel, std::uint32_t lane) {
      const std::uint32_t at = lane * Channels + channel;
      planar.numbers[channel][lane] = planes.normal(interleaved.numbers[at / 4][at % 4], channel);
    });
    planar.store(planes.to, frames.to, std::size_t{frame} * elements,
                 {pixel, planes.pixels, elements});
  }
}

__global__ void any_planes_kernel(const __grid_constant__ Planes planes, const Frames frames) {
  const std::uint32_t pixel = blockIdx.x * kThreads + threadIdx.x;
  if (pixel >= planes.pixels) return;
  const std::uint32_t elements = planes.pixels * planes.channels;
  using Numbers = ThreadTile<float, kChannelsAtOnce, 1>;
  for (std::uint32_t frame = blockIdx.y; frame < frames.count; frame += gridDim.y) {
    for (std::uint32_t first = 0; first < planes.channels; first += kChannelsAtOnce) {
      Numbers tile;
      tile.load(planes.from, frames.from, std::size_t{frame} * elements,
                {pixel * planes.channels + first, 1, elements});
      Numbers::for_each_number([&](std::uint32_t group, std::uint32_t) {
        float& number = tile.numbers[group][0];
        number = planes.normal(number, first + group);
      });
      tile.store(planes.to, frames.to, std::size_t{frame} * elements,
                 {first * planes.pixels + pixel, planes.pixels, elements});
    }
  }
}

}  // namespace

void normalize(const Planes& planes, const Frames& frames, cudaStream_t stream) {
  const unsigned rows = std::min(frames.count, 0xffffU);
  const dim3 blocks(blocks_for(planes.pixels, std::size_t{4} * kThreads), rows);
  if (planes.pixels % 4 == 0 && planes.channels == 3) {
    few_planes_kernel<3><<<blocks, kThreads, 0, stream>>>(planes, frames);
  } else if (planes.pixels % 4 == 0 && planes.channels == 4) {
    few_planes_kernel<4><<<blocks, kThreads, 0, stream>>>(planes, frames);
  } else {
    any_planes_kernel<<<dim3(blocks_for(planes.pixels, kThreads), rows), kThreads, 0, stream>>>(
        planes, frames);
  }
}

}  // namespace headrace::cuda
