#include <algorithm>

#include "pattern/cuda/kernels.hpp"

namespace headrace::cuda {
namespace {

constexpr std::uint32_t kWord = Pattern::kWordBytes;

template <typename T>
__global__ void check_kernel(const __grid_constant__ FramesToCheck frames, const Pattern pattern,
                             const __grid_constant__ Transform transform, Findings* findings) {
  const std::byte* frame = frames.data + std::size_t{blockIdx.x} * frames.frame_bytes;
  const bool aligned = reinterpret_cast<std::uintptr_t>(frame) % kWord == 0;
  const std::uint64_t id = frames.first_id + blockIdx.x * frames.id_step;
  const Pattern::Frame expected = pattern.frame(id);
  bool wrong = false;
  for (std::uint32_t word = blockIdx.y * blockDim.x + threadIdx.x;
       word * kWord < frames.frame_bytes; word += gridDim.y * blockDim.x) {
    if (pattern.holds_header(word)) continue;
    std::uint64_t wanted = pattern.word(expected, word);
    std::array<T, kWord / sizeof(T)> lanes;
    memcpy(&lanes, &wanted, kWord);
    transform.apply_to(lanes);
    memcpy(&wanted, &lanes, kWord);

    const std::uint32_t left = frames.frame_bytes - word * kWord;
    if (aligned && left >= kWord) {
      wrong |= reinterpret_cast<const std::uint64_t*>(frame)[word] != wanted;
      continue;
    }
    for (std::uint32_t i = 0; i < left && i < kWord; ++i) {
      wrong |= frame[word * kWord + i] != static_cast<std::byte>(wanted >> (8 * i));
    }
  }
  // Of all the threads that find a frame wrong, the first counts it.
  if (wrong &&
      atomicExch(&findings->last_failed_launch[blockIdx.x], frames.launch) != frames.launch &&
      atomicAdd(&findings->invalid, 1ULL) == 0) {
    findings->first_invalid_id = id;
  }
}

}  // namespace

cudaError_t check_pattern(const FramesToCheck& frames, const Pattern& pattern,
                          const Transform& transform, Findings* findings, cudaStream_t stream) {
  constexpr std::uint32_t kThreads = 256;
  const dim3 blocks(frames.count,
                    std::clamp(frames.frame_bytes / (2 * kThreads * kWord), 1U, 1024U));
  transform.visit([&](auto type) {
    check_kernel<decltype(type)>
        <<<blocks, kThreads, 0, stream>>>(frames, pattern, transform, findings);
  });
  return cudaGetLastError();
}

}  // namespace headrace::cuda
