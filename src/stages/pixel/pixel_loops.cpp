#include "compute/cpu/loops.hpp"

#include <algorithm>
#include <cstring>
#include <span>

// Highway compiles this file once for each instruction set, and the compiler vectorises it. Two
// sets are enough for loops that wait on memory.
#define HWY_DISABLED_TARGETS (~(HWY_AVX2 | HWY_BASELINE_TARGETS))
#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "stages/pixel/pixel_loops.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace headrace::cpu::HWY_NAMESPACE {
namespace {

// Numbers in hand at a time, which stay in the first-level cache.
constexpr std::uint32_t kBlock = 1024;

template <typename Number>
HWY_NOINLINE HWY_FLATTEN void load_numbers(Element from, const std::byte* frame, std::size_t first,
                                           std::span<Number> numbers) {
  with_type_for<Number>(from.dtype, [&]<typename T>(T) HWY_ATTR {
    const T* const elements = reinterpret_cast<const T*>(frame) + first;
    Number* HWY_RESTRICT const into = numbers.data();
    const bool marks = from.marks;
    for (std::size_t i = 0, end = numbers.size(); i < end; ++i) decode(elements[i], marks, into[i]);
  });
}

template <typename Number>
HWY_NOINLINE HWY_FLATTEN void store_numbers(std::span<Number> numbers, Element to, std::byte* frame,
                                            std::size_t first) {
  with_type_for<Number>(to.dtype, [&]<typename T>(T) HWY_ATTR {
    T* HWY_RESTRICT const elements = reinterpret_cast<T*>(frame) + first;
    const Number* const from = numbers.data();
    const bool marks = to.marks;
    for (std::size_t i = 0, end = numbers.size(); i < end; ++i) encode(from[i], marks, elements[i]);
  });
}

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
  constexpr std::size_t kStretch = 64;  // A pixel that has switched its gain slows only so many.
  for (std::size_t begin = 0; begin < numbers.size(); begin += kStretch) {
    const std::size_t end = std::min(begin + kStretch, numbers.size());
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

void map_whole(const PixelMap& map, const std::byte* from, std::byte* to) {
  std::array<Whole, kBlock> block;
  for (std::uint32_t first = 0; first < map.elements; first += kBlock) {
    const std::span numbers(block.data(), std::min(kBlock, map.elements - first));
    load_numbers(map.from, from, first, numbers);
    store_numbers(numbers, map.to, to, first);
  }
}

}  // namespace

void map_here(const PixelMap& map, const std::byte* from, std::byte* to) {
  if (map.whole) return map_whole(map, from, to);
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

void separate_here(const Planes& planes, const std::byte* from, std::byte* to) {
  const std::size_t channels = planes.channels;
  const std::size_t most = kBlock / channels;
  alignas(64) std::array<float, kBlock> mixed;
  alignas(64) std::array<float, kBlock> plane;
  for (std::size_t first = 0; first < planes.pixels; first += most) {
    const std::size_t pixels = std::min(most, planes.pixels - first);
    load_numbers(planes.from, from, first * channels, std::span(mixed).first(pixels * channels));
    for (std::size_t channel = 0; channel < channels; ++channel) {
      for (std::size_t i = 0; i < pixels; ++i) {
        plane[i] = planes.normal(mixed[i * channels + channel], channel);
      }
      store_numbers(std::span(plane).first(pixels), planes.to, to, channel * planes.pixels + first);
    }
  }
}

HWY_FLATTEN void bin_here(const Binning& binning, const std::byte* from, std::byte* to) {
  with_type(binning.from.dtype, [&]<typename T>(T) HWY_ATTR {
    const auto [element, rows, high, columns, wide, depth] = binning;
    const std::size_t line = std::size_t{columns} * wide * depth;
    auto* const results = reinterpret_cast<SumOf<T>*>(to);
    const std::size_t cell = std::size_t{wide} * depth;
    std::array<Sum<T>, kBlock> block;
    for (std::size_t row = 0; row < rows; ++row) {
      for (std::size_t first = 0; first < columns; first += kBlock) {
        const std::span sums(block.data(), std::min<std::size_t>(kBlock, columns - first));
        for (std::size_t layer = 0; layer < depth; ++layer) {
          const T* const corner =
              reinterpret_cast<const T*>(from) + row * high * line + first * cell + layer;
          std::ranges::fill(sums, Sum<T>{});
          for (std::size_t term = 0; term < std::size_t{high} * wide; ++term) {
            const T* const terms = corner + term / wide * line + term % wide * depth;
            for (std::size_t i = 0; i < sums.size(); ++i) sums[i].add(terms[i * cell]);
          }
          for (std::size_t i = 0; i < sums.size(); ++i)
            results[(row * columns + first + i) * depth + layer] = sums[i].result(element.marks);
        }
      }
    }
  });
}

HWY_FLATTEN std::uint32_t count_here(const Selection& selection, const std::byte* from,
                                     std::uint32_t* before_tile) {
  std::uint32_t total = 0;
  with_type(selection.dtype, [&]<typename T>(T) HWY_ATTR {
    const auto passes = selection.test<T>();
    const auto* const values = reinterpret_cast<const T*>(from);
    for (std::size_t first = 0; first < selection.elements; first += Selection::kTile) {
      *before_tile++ = total;
      const std::size_t end = std::min<std::size_t>(first + Selection::kTile, selection.elements);
      std::uint32_t found = 0;
      for (std::size_t i = first; i < end; ++i) found += passes(values[i]) ? 1 : 0;
      total += found;
    }
  });
  return total;
}

}  // namespace headrace::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace headrace::cpu {

HWY_EXPORT(map_here);
HWY_EXPORT(separate_here);
HWY_EXPORT(bin_here);
HWY_EXPORT(count_here);

void map(const PixelMap& map, const std::byte* from, std::byte* to) {
  HWY_DYNAMIC_DISPATCH(map_here)(map, from, to);
}
void normalize(const Planes& planes, const std::byte* from, std::byte* to) {
  HWY_DYNAMIC_DISPATCH(separate_here)(planes, from, to);
}
void bin(const Binning& binning, const std::byte* from, std::byte* to) {
  HWY_DYNAMIC_DISPATCH(bin_here)(binning, from, to);
}
std::uint32_t count(const Selection& selection, const std::byte* from, std::uint32_t* before_tile) {
  return HWY_DYNAMIC_DISPATCH(count_here)(selection, from, before_tile);
}

}  // namespace headrace::cpu
#endif
