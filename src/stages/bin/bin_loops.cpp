#include <algorithm>
#include <array>
#include <span>

#include "stages/bin/binning.hpp"

// Highway compiles this file once for each instruction set, and the compiler vectorises the loops.
// They are limited by memory bandwidth, so AVX2 and the baseline are enough.
#define HWY_DISABLED_TARGETS (~(HWY_AVX2 | HWY_BASELINE_TARGETS))
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "stages/bin/bin_loops.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace headrace::cpu::HWY_NAMESPACE {

// A block of this many sums stays in the first-level cache.
constexpr std::uint32_t kBlock = 1024;

HWY_FLATTEN void bin_frame(const Binning& binning, const std::byte* from, std::byte* to) {
  with_type(binning.from.dtype, [&]<typename T>(T) HWY_ATTR {
    const auto [element, rows, bin_height, columns, bin_width, depth] = binning;
    const std::size_t line = std::size_t{columns} * bin_width * depth;
    auto* const results = reinterpret_cast<SumOf<T>*>(to);
    const std::size_t cell = std::size_t{bin_width} * depth;
    std::array<Sum<T>, kBlock> block;
    for (std::size_t row = 0; row < rows; ++row) {
      for (std::size_t first = 0; first < columns; first += kBlock) {
        const std::span sums(block.data(), std::min<std::size_t>(kBlock, columns - first));
        for (std::size_t layer = 0; layer < depth; ++layer) {
          const T* const corner =
              reinterpret_cast<const T*>(from) + row * bin_height * line + first * cell + layer;
          std::ranges::fill(sums, Sum<T>{});
          for (std::size_t term = 0; term < std::size_t{bin_height} * bin_width; ++term) {
            const T* const terms = corner + term / bin_width * line + term % bin_width * depth;
            for (std::size_t i = 0; i < sums.size(); ++i) sums[i].add(terms[i * cell]);
          }
          for (std::size_t i = 0; i < sums.size(); ++i)
            results[(row * columns + first + i) * depth + layer] = sums[i].result(element.marks);
        }
      }
    }
  });
}

}  // namespace headrace::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace headrace::cpu {

HWY_EXPORT(bin_frame);

void bin(const Binning& binning, const Frames& frames) {
  const std::size_t sums = binning.sums();
  with_type(binning.from.dtype, [&]<typename T>(T) {
    for_each_kept(frames, sums * binning.bin_height * binning.bin_width * sizeof(T),
                  sums * sizeof(SumOf<T>), [&](const std::byte* from, std::byte* to) {
                    HWY_DYNAMIC_DISPATCH(bin_frame)(binning, from, to);
                  });
  });
}

}  // namespace headrace::cpu
#endif
