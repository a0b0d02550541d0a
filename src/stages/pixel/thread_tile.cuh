#pragma once

#include "compute/cuda/copy.cuh"
#include "stages/pixel/pixel_map.hpp"

namespace headrace::cuda {

/// The numbers that one thread holds in registers: `Groups` groups of `Width` neighbouring
/// elements. The element type is chosen at run time, once for the whole tile, so that one kernel
/// serves every pair of types and still has all its loads in flight.
template <typename Number, std::uint32_t Groups, std::uint32_t Width>
struct ThreadTile {
  /// Where the groups are in a frame. They are `step` elements apart, and those from `end` on are
  /// skipped.
  struct Indices {
    std::uint32_t first;
    std::uint32_t step;
    std::uint32_t end;

    __device__ std::uint32_t operator[](std::uint32_t group) const { return first + group * step; }
    /// A skipped group loads element 0, which saves a branch.
    [[nodiscard]] __device__ std::uint32_t readable(std::uint32_t group) const {
      return (*this)[group] < end ? (*this)[group] : 0;
    }
  };

  Number numbers[Groups][Width];  // NOLINT(modernize-avoid-c-arrays)

  template <typename Function>
  __device__ static void for_each_number(Function function) {
#pragma unroll
    for (std::uint32_t group = 0; group < Groups; ++group) {
#pragma unroll
      for (std::uint32_t lane = 0; lane < Width; ++lane) function(group, lane);
    }
  }

  template <typename T>
  __device__ void load(const T* frame, bool marks, Indices indices) {
    Pack<T, Width> packs[Groups];  // NOLINT(modernize-avoid-c-arrays)
#pragma unroll
    for (std::uint32_t group = 0; group < Groups; ++group)
      packs[group] = *reinterpret_cast<const Pack<T, Width>*>(frame + indices.readable(group));
    for_each_number([&](std::uint32_t group, std::uint32_t lane) {
      decode(packs[group].lanes[lane], marks, numbers[group][lane]);
    });
  }

  /// The indices count from element `start` of `batch`.
  __device__ void load(Element from, const std::byte* batch, std::size_t start, Indices indices) {
    with_type_for<Number>(from.dtype, [&]<typename T>(T) {
      const T* const frame = reinterpret_cast<const T*>(batch) + start;
      if (std::is_integral_v<T> && from.marks) return load(frame, true, indices);
      load(frame, false, indices);
    });
  }

  /// Unpacks samples of any kind, each from the two aligned words that it begins in. It reads up to
  /// 7 bytes past a frame.
  __device__ void unpack(Packing packing, const std::byte* frame, Indices indices) {
    const auto skew = static_cast<std::uint32_t>(reinterpret_cast<std::uintptr_t>(frame) % 4);
    const auto* const words = reinterpret_cast<const std::uint32_t*>(frame - skew);
    const std::uint32_t stride = packing.stride();
    for_each_number([&](std::uint32_t group, std::uint32_t lane) {
      // Counting by 32 samples, which fill `stride` words, keeps the products within 32 bits.
      const std::uint32_t index = indices.readable(group);
      const std::uint32_t bit = (index % 32 + lane) * stride + 8 * skew;
      const std::uint32_t* const at = words + (index / 32 * stride + bit / 32);
      packing.value_of(packing.code(std::uint64_t{at[1]} << 32U | at[0], bit % 32),
                       numbers[group][lane]);
    });
  }

  /// Needs Packing::has_groups. It reads up to 6 bytes past a frame.
  __device__ void unpack_groups(Packing packing, const std::byte* frame, Indices indices) {
    static_assert(Width == 4);
    std::uint64_t windows[Groups];  // NOLINT(modernize-avoid-c-arrays)
#pragma unroll
    for (std::uint32_t group = 0; group < Groups; ++group) {
      const std::byte* const at = frame + indices.readable(group) / 4 * (packing.bits / 2);
      // Groups of 12 bits start at even bytes, so two words hold any group.
      const auto skew = static_cast<std::uint32_t>(reinterpret_cast<std::uintptr_t>(at) % 4);
      const auto* const words = reinterpret_cast<const std::uint32_t*>(at - skew);
      const std::uint32_t high = words[1];
      windows[group] =
          std::uint64_t{high >> 8 * skew} << 32U | __funnelshift_r(words[0], high, 8 * skew);
    }
    const auto unpack_as = [&](std::uint32_t bits, Packing::Order order) {
      const Packing known{bits, packing.is_signed, order};
      for_each_number([&](std::uint32_t group, std::uint32_t lane) {
        numbers[group][lane] = known.sample_of_group(windows[group], lane);
      });
    };
    // Each call is compiled with its shifts as constants.
    using enum Packing::Order;
    if (packing.order == gige) return unpack_as(12, gige);
    const bool high_first = packing.order == big;
    if (packing.bits == 4) return high_first ? unpack_as(4, big) : unpack_as(4, little);
    if (packing.bits == 10) return high_first ? unpack_as(10, big) : unpack_as(10, little);
    return high_first ? unpack_as(12, big) : unpack_as(12, little);
  }

  __device__ void store(Element to, std::byte* batch, std::size_t start, Indices indices) const {
    with_type_for<Number>(to.dtype, [&]<typename T>(T) {
      T* const frame = reinterpret_cast<T*>(batch) + start;
#pragma unroll
      for (std::uint32_t group = 0; group < Groups; ++group) {
        Pack<T, Width> pack;
#pragma unroll
        for (std::uint32_t lane = 0; lane < Width; ++lane)
          encode(numbers[group][lane], to.marks, pack.lanes[lane]);
        if (indices[group] < indices.end)
          *reinterpret_cast<Pack<T, Width>*>(frame + indices[group]) = pack;
      }
    });
  }
};

}  // namespace headrace::cuda
