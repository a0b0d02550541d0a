#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>

namespace headrace::cuda {

inline constexpr std::uint32_t kVector = sizeof(uint4);
inline constexpr std::uint32_t kWarp = 32;
inline constexpr std::uint32_t kThreads = 256;

/// The 16 bytes that start `skew` bytes into `low` and run on into `high`.
__device__ inline uint4 realign(uint4 low, uint4 high, std::uint32_t skew) {
  if ((skew & 8U) != 0) {
    low = {low.z, low.w, high.x, high.y};
    high = {high.z, high.w, 0, 0};
  }
  if ((skew & 4U) != 0) {
    low = {low.y, low.z, low.w, high.x};
    high.x = high.y;
  }
  const std::uint32_t bits = 8 * (skew & 3U);
  return {__funnelshift_r(low.x, low.y, bits), __funnelshift_r(low.y, low.z, bits),
          __funnelshift_r(low.z, low.w, bits), __funnelshift_r(low.w, high.x, bits)};
}

/// `lanes` threads copy together, at any alignment. They may read the aligned 16 bytes around each
/// end of the source.
__device__ inline void copy_together(const std::byte* from, std::byte* to, std::uint32_t size,
                                     std::uint32_t lane, std::uint32_t lanes) {
  const auto to_boundary =
      static_cast<std::uint32_t>(-reinterpret_cast<std::uintptr_t>(to) % kVector);
  const std::uint32_t head = std::min(size, to_boundary);
  const std::uint32_t vectors = (size - head) / kVector;
  for (std::uint32_t i = lane; i < head; i += lanes) to[i] = from[i];
  for (std::uint32_t i = head + vectors * kVector + lane; i < size; i += lanes) to[i] = from[i];

  const auto skew =
      static_cast<std::uint32_t>(reinterpret_cast<std::uintptr_t>(from + head) % kVector);
  const auto* source = reinterpret_cast<const uint4*>(from + head - skew);
  auto* target = reinterpret_cast<uint4*>(to + head);
  if (skew == 0) {
    for (std::uint32_t i = lane; i < vectors; i += lanes) target[i] = __ldg(source + i);
    return;
  }
  for (std::uint32_t i = lane; i < vectors; i += lanes) {
    target[i] = realign(__ldg(source + i), __ldg(source + i + 1), skew);
  }
}

/// Elements that are loaded or stored in as few instructions as there can be.
template <typename T, std::uint32_t Width>
struct alignas(Width * sizeof(T) < kVector ? Width * sizeof(T) : kVector) Pack {
  T lanes[Width];  // NOLINT(modernize-avoid-c-arrays)
};

inline unsigned blocks_for(std::size_t work, std::size_t per_block) {
  return static_cast<unsigned>(std::max<std::size_t>((work + per_block - 1) / per_block, 1));
}

}  // namespace headrace::cuda
