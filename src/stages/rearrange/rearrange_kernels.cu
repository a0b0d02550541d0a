#include <algorithm>
#include <array>

#include "compute/cuda/copy.cuh"
#include "stages/rearrange/tiles.hpp"

namespace headrace::cuda {
namespace {

constexpr std::uint32_t kTileThreads = 512;
constexpr std::uint32_t kWordsEach = Tiles::kWords / kTileThreads;

/// Also brings the rest of the word's cache line into L2, where the neighbouring tile finds it.
template <typename Word>
__device__ Word load_with_line(const Word* from) {
#if __CUDA_ARCH__ >= 750
  if constexpr (sizeof(Word) == 4) {
    Word word = 0;
    asm volatile("ld.global.nc.L2::128B.u32 %0, [%1];" : "=r"(word) : "l"(from));
    return word;
  }
#endif
  return *from;
}

/// A block takes the same tile of `frames_each` frames, so that it reads its lists only once. It
/// loads the next frame's words while it stores those of this one.
template <typename Word, typename Part>
__global__ void __launch_bounds__(kTileThreads, 2)
    rearrange_kernel(const __grid_constant__ Tiles tiles, const Frames frames,
                     std::uint32_t frames_each) {
  // NOLINTNEXTLINE(bugprone-sizeof-expression): a word may have a single part.
  constexpr std::uint32_t kParts = sizeof(Word) / sizeof(Part);
  using Offsets = Pack<std::uint16_t, kParts>;
  struct Shared {
    std::array<Word, Tiles::kWords> words;
    InvalidBytes invalid;
  };
  __shared__ Shared shared;
  if (threadIdx.x < sizeof(InvalidBytes)) shared.invalid[threadIdx.x] = tiles.invalid[threadIdx.x];

  std::array<std::uint32_t, kWordsEach> sources;
  std::array<std::uint32_t, kWordsEach> targets;
  std::array<Offsets, kWordsEach> offsets;
  std::uint64_t phases = 0;
#pragma unroll
  for (std::uint32_t i = 0; i < kWordsEach; ++i) {
    const std::size_t entry =
        (std::size_t{blockIdx.x} * kWordsEach + i) * kTileThreads + threadIdx.x;
    sources[i] = tiles.sources[entry];
    targets[i] = tiles.targets[entry];
    phases |= std::uint64_t{tiles.phases[entry]} << Tiles::kPhases * i;
    offsets[i] = reinterpret_cast<const Offsets*>(tiles.offsets)[entry];
  }
  const std::size_t first = std::size_t{blockIdx.y} * frames_each;
  const Word* from = reinterpret_cast<const Word*>(frames.from) + first * tiles.input_words;
  Word* to = reinterpret_cast<Word*>(frames.to) + first * tiles.output_words;
  std::array<Word, kWordsEach> words{};
  const auto load = [&] {
#pragma unroll
    for (std::uint32_t i = 0; i < kWordsEach; ++i) {
      if (sources[i] != Tiles::kNone) words[i] = load_with_line(from + sources[i]);
    }
    from += tiles.input_words;
  };
  load();
  for (auto left = std::min<std::uint32_t>(frames_each, frames.count - first); left > 0; --left) {
#pragma unroll
    for (std::uint32_t i = 0; i < kWordsEach; ++i)
      shared.words[Tiles::slot_of(i * kTileThreads + threadIdx.x)] = words[i];
    if (left > 1) load();
    const std::uint64_t stored =
        phases >> reinterpret_cast<std::uintptr_t>(to) / sizeof(Word) % Tiles::kPhases;
    __syncthreads();
#pragma unroll
    for (std::uint32_t i = 0; i < kWordsEach; ++i) {
      Word word = 0;
#pragma unroll
      for (std::uint32_t part = 0; part < kParts; ++part) {
        const std::byte* const at = reinterpret_cast<std::byte*>(&shared) + offsets[i].lanes[part];
        word |= Word{*reinterpret_cast<const Part*>(at)} << 8 * sizeof(Part) * part;
      }
      if ((stored >> Tiles::kPhases * i & 1U) != 0) to[targets[i]] = word;
    }
    to += tiles.output_words;
    __syncthreads();
  }
}

}  // namespace

void rearrange(const Tiles& tiles, const Frames& frames, cudaStream_t stream) {
  // This many blocks keep a large GPU busy to the end.
  constexpr std::size_t kEnoughBlocks = 2048;
  const auto frames_each = static_cast<std::uint32_t>(
      std::clamp<std::size_t>(std::size_t{tiles.count} * frames.count / kEnoughBlocks, 4, 64));
  const dim3 blocks(tiles.count, blocks_for(frames.count, frames_each));
  const auto launch = [&]<typename Word, typename Part>(Word, Part) {
    rearrange_kernel<Word, Part><<<blocks, kTileThreads, 0, stream>>>(tiles, frames, frames_each);
  };
  if (tiles.word_bytes == 1) return launch(std::uint8_t{}, std::uint8_t{});
  if (tiles.word_bytes == 2) return launch(std::uint16_t{}, std::uint16_t{});
  if (tiles.part_bytes == 1) return launch(std::uint32_t{}, std::uint8_t{});
  if (tiles.part_bytes == 2) return launch(std::uint32_t{}, std::uint16_t{});
  launch(std::uint32_t{}, std::uint32_t{});
}

}  // namespace headrace::cuda
