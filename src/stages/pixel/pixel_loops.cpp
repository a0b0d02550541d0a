#include <algorithm>
#include <array>
#include <cstring>
#include <span>

#include "stages/pixel/pixel_map.hpp"

// Highway compiles this file once for each instruction set, and the compiler vectorises the loops.
// They are limited by memory bandwidth, so AVX2 and the baseline are enough.
#define HWY_DISABLED_TARGETS (~(HWY_AVX2 | HWY_BASELINE_TARGETS))
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "stages/pixel/pixel_loops.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

// This is compiled for each instruction set too, so it must come after Highway.
#include "stages/pixel/number_blocks-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace headrace::cpu::HWY_NAMESPACE {
namespace {

/// It reads up to 8 bytes past the frame, and writes up to 3 numbers past the span.
void unpack(Packing packing, const std::byte* frame, std::uint32_t first,
            std::span<float> numbers) {
  float* const into = numbers.data();
  for (std::uint32_t i = 0; i < numbers.size(); i += 4) {
    std::uint64_t window = 0;
    std::memcpy(&window, frame + packing.first_byte(first + i), sizeof window);
    for (std::uint32_t lane = 0; lane < 4; ++lane) into[i + lane] = packing.sample(window, lane);
  }
}

HWY_NOINLINE HWY_FLATTEN void operate(std::span<const Operation> operations,
                                      std::span<float> numbers) {
  for (const Operation& operation : operations) {
    operation.apply([&](auto function) HWY_ATTR {
      for (float& number : numbers) number = function(number);
    });
  }
}

void calibrate(const PixelMap& map, std::uint32_t first, std::span<float> numbers) {
  const Calibration& calibration = map.calibration;
  const float* const subtract = calibration.subtract + first;
  const float* const divide = calibration.divide + first;
  constexpr std::size_t kChunk = 64;  // A pixel that has switched gain slows only its chunk.
  for (std::size_t begin = 0; begin < numbers.size(); begin += kChunk) {
    const std::size_t end = std::min(begin + kChunk, numbers.size());
    std::uint32_t switched = 0;
    if (calibration.kind == Calibration::Kind::jungfrau) {
      for (std::size_t i = begin; i < end; ++i)
        switched += numbers[i] >= Calibration::kFirstGainEnd ? 1 : 0;
    }
    if (switched == 0) {
      for (std::size_t i = begin; i < end; ++i) numbers[i] = (numbers[i] - subtract[i]) / divide[i];
      continue;
    }
    for (std::size_t i = begin; i < end; ++i) {
      numbers[i] = numbers[i] >= Calibration::kFirstGainEnd
                       ? calibration.switched(numbers[i], first + i, map.elements)
                       : (numbers[i] - subtract[i]) / divide[i];
    }
  }
}

void map_integers(const PixelMap& map, const std::byte* from, std::byte* to) {
  std::array<ExactInteger, kBlock> block;
  for (std::uint32_t first = 0; first < map.elements; first += kBlock) {
    const std::span numbers(block.data(), std::min(kBlock, map.elements - first));
    load_numbers(map.from, from, first, numbers);
    store_numbers(numbers, map.to, to, first);
  }
}

}  // namespace

void map_frame(const PixelMap& map, const std::byte* from, std::byte* to) {
  if (map.integers_only) return map_integers(map, from, to);
  const std::span operations(map.operations.data(), map.count);
  alignas(64) std::array<float, kBlock> block;
  for (std::uint32_t first = 0; first < map.elements; first += kBlock) {
    const std::span numbers(block.data(), std::min(kBlock, map.elements - first));
    if (map.packing.bits != 0) {
      unpack(map.packing, from, first, numbers);
    } else {
      load_numbers(map.from, from, first, numbers);
    }
    operate(operations.first(map.leading), numbers);
    if (map.calibration.kind != Calibration::Kind::none) calibrate(map, first, numbers);
    operate(operations.subspan(map.leading), numbers);
    store_numbers(numbers, map.to, to, first);
  }
}

}  // namespace headrace::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace headrace::cpu {

HWY_EXPORT(map_frame);

void map(const PixelMap& map, const Frames& frames) {
  for_each_kept(frames, map.from_bytes(), map.to_bytes(),
                [&](const std::byte* from, std::byte* to) {
                  HWY_DYNAMIC_DISPATCH(map_frame)(map, from, to);
                });
}

}  // namespace headrace::cpu
#endif
