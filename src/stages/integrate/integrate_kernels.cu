#include <algorithm>
#include <array>

#include "compute/cuda/copy.cuh"
#include "stages/integrate/accumulation.hpp"

namespace headrace::cuda {
namespace {

/// A thread loads from this many frames before it adds, so that it has several loads in flight.
constexpr std::uint32_t kTermsAtOnce = 4;

/// A thread adds up `Lanes` neighbouring elements of the sum that its block's row stands for.
template <typename T, std::uint32_t Lanes>
__global__ void accumulate_kernel(const Accumulation call, const Frames frames) {
  const std::uint32_t packs = call.elements / Lanes;
  const std::uint32_t own = blockIdx.x * blockDim.x + threadIdx.x;
  if (own >= packs) return;
  const std::size_t sum = blockIdx.y;
  const auto* from =
      reinterpret_cast<const Pack<T, Lanes>*>(frames.from) + sum * call.frames * packs + own;
  std::array<typename Subtotal<T>::Total, Lanes> totals{};
  std::array<std::uint32_t, Lanes> counts{};
  for (std::uint32_t done = 0; done < call.frames; done += kTermsAtOnce) {
    std::array<Pack<T, Lanes>, kTermsAtOnce> terms;
#pragma unroll
    for (std::uint32_t i = 0; i < kTermsAtOnce; ++i, from += packs) {
      if (done + i < call.frames) terms[i] = *from;
    }
#pragma unroll
    for (std::uint32_t i = 0; i < kTermsAtOnce; ++i) {
      if (done + i >= call.frames) break;
#pragma unroll
      for (std::uint32_t lane = 0; lane < Lanes; ++lane)
        Subtotal<T>::add(terms[i].lanes[lane], call.from.marks, totals[lane], counts[lane]);
    }
  }
  const auto join = [&]<bool Mean, typename Result>(std::bool_constant<Mean>, Result) {
    Pack<Result, Lanes> results;
#pragma unroll
    for (std::uint32_t lane = 0; lane < Lanes; ++lane) {
      Subtotal<T>::template join<Mean>(call, own * Lanes + lane, totals[lane], counts[lane],
                                       results.lanes[lane]);
    }
    if (call.ends) reinterpret_cast<Pack<Result, Lanes>*>(frames.to)[sum * packs + own] = results;
  };
  if (call.mean) return join(std::true_type(), float{});
  join(std::false_type(), SumOf<T>{});
}

}  // namespace

void accumulate(const Accumulation& call, const Frames& frames, cudaStream_t stream) {
  with_type(call.from.dtype, [&]<typename T>(T) {
    // Small blocks spread a small frame over more multiprocessors.
    constexpr std::uint32_t kBlock = 128;
    constexpr std::uint32_t kLanes = std::min<std::uint32_t>(kVector / sizeof(T), 8);
    const std::uint32_t lanes = call.elements % kLanes == 0 ? kLanes : 1;
    const dim3 blocks(blocks_for(call.elements / lanes, kBlock), call.sums);
    const auto kernel = lanes == 1 ? accumulate_kernel<T, 1> : accumulate_kernel<T, kLanes>;
    kernel<<<blocks, kBlock, 0, stream>>>(call, frames);
  });
}

}  // namespace headrace::cuda
