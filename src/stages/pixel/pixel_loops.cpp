#include <algorithm>
#include <array>
#include <cstring>
#include <span>

#include "core/units.hpp"
#include "stages/frame_loops.hpp"
#include "stages/pixel/calibration_loops.hpp"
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

namespace hn = hwy::HWY_NAMESPACE;

/// Eight lanes at most, because eight packed samples fit in the 16 bytes that a shuffle reaches.
using Floats = hn::CappedTag<float, 8>;
using Words = hn::RebindToSigned<Floats>;

/// How eight packed samples get into their lanes. Each lane takes the two bytes that hold its
/// sample, and shifts the sample to its top. The first of a `gige` pair then needs its low nibble
/// moved up to the rest.
struct Shuffle {
  explicit Shuffle(Packing packing) {
    const auto bits = static_cast<std::int32_t>(packing.bits);
    for (std::int32_t lane = 0; lane < 8; ++lane) {
      const std::int32_t byte = lane * bits / 8;
      const std::int32_t bit = lane * bits % 8;
      const bool is_split = packing.order == Packing::Order::gige && lane % 2 == 0;
      const bool big = is_split || packing.order == Packing::Order::big;
      pairs.at(lane) = big ? byte * 256 + byte + 1 : (byte + 1) * 256 + byte;
      shifts.at(lane) = big ? 16 + bit : 32 - bits - bit;
      nibbles.at(lane) = is_split ? 0xf00000 : 0;
    }
  }

  std::array<std::int32_t, 8> pairs{};
  std::array<std::int32_t, 8> shifts{};
  std::array<std::int32_t, 8> nibbles{};
};

/// It reads up to 16 bytes past the frame, and writes up to 7 numbers past the span.
void unpack(Packing packing, [[maybe_unused]] const Shuffle& shuffle, const std::byte* frame,
            std::uint32_t first, std::span<float> numbers) {
  frame += packing.first_byte(first);
#if HWY_TARGET == HWY_SCALAR
  for (std::uint32_t i = 0; i < numbers.size(); ++i) {
    std::uint64_t window = 0;
    std::memcpy(&window, frame + packing.first_byte(i), sizeof window);
    numbers[i] = packing.sample(window, i);
  }
#else
  const auto bits = static_cast<std::int32_t>(packing.bits);
  const Words words;
  const hn::Repartition<std::uint8_t, Words> bytes;
  const auto pair = hn::LoadU(words, shuffle.pairs.data());
  const auto shift = hn::LoadU(words, shuffle.shifts.data());
  const auto nibble = hn::LoadU(words, shuffle.nibbles.data());
  const auto mask = hn::Set(words, packing.is_signed ? -1 : (1 << bits) - 1);
  for (std::size_t i = 0; i < numbers.size(); i += hn::Lanes(words)) {
    const auto raw =
        hn::LoadDup128(bytes, reinterpret_cast<const std::uint8_t*>(frame) + i * packing.bits / 8);
    auto top = hn::Shl(hn::TableLookupBytes(hn::BitCast(words, raw), pair), shift);
    top = hn::Or(hn::AndNot(nibble, top), hn::And(nibble, hn::ShiftLeft<4>(top)));
    const auto sample = hn::And(hn::ShiftRightSame(top, 32 - bits), mask);
    hn::StoreU(hn::ConvertTo(Floats(), sample), Floats(), numbers.data() + i);
  }
#endif
}

HWY_NOINLINE HWY_FLATTEN void operate(std::span<const Operation> operations,
                                      std::span<float> numbers) {
  for (const Operation& operation : operations) {
    operation.apply([&](auto function) HWY_ATTR {
      for (float& number : numbers) number = function(number);
    });
  }
}

void map_integers(const PixelMap& map, const std::byte* from, std::byte* to, std::uint32_t first,
                  std::uint32_t end) {
  std::array<ExactInteger, kBlock> block;
  for (; first < end; first += kBlock) {
    const std::span numbers(block.data(), std::min(kBlock, end - first));
    load_numbers(map.from, from, first, numbers);
    store_numbers(numbers, map.to, to, first);
  }
}

/// `shuffle` is null unless the input is packed.
void map_floats(const PixelMap& map, const Shuffle* shuffle, const std::byte* from, std::byte* to,
                std::uint32_t first, std::uint32_t end) {
  const std::span operations(map.operations.data(), map.count);
  // Short blocks let the CPU prefetch the next one's input and output while it computes.
  constexpr std::uint32_t kShortBlock = kBlock / 4;
  alignas(64) std::array<float, kShortBlock> block;
  for (; first < end; first += kShortBlock) {
    const std::span numbers(block.data(), std::min(kShortBlock, end - first));
    if (shuffle != nullptr) {
      unpack(map.packing, *shuffle, from, first, numbers);
    } else {
      load_numbers(map.from, from, first, numbers);
    }
    operate(operations.first(map.leading), numbers);
    if (map.calibration.kind != Calibration::Kind::none) calibrate(map, first, numbers);
    operate(operations.subspan(map.leading), numbers);
    store_numbers(numbers, map.to, to, first);
  }
}

}  // namespace

/// Maps a frame's elements from `first`, which begins a block, to before `end`.
void map_elements(const PixelMap& map, const std::byte* from, std::byte* to, std::uint32_t first,
                  std::uint32_t end) {
  // A float32 rounds only integers that a type of 16 bits clamps anyway.
  if (map.integers_only && size_of(map.to.dtype) > 2)
    return map_integers(map, from, to, first, end);
  if (map.packing.bits == 0) return map_floats(map, nullptr, from, to, first, end);
  const Shuffle shuffle(map.packing);
  map_floats(map, &shuffle, from, to, first, end);
}

}  // namespace headrace::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace headrace::cpu {

HWY_EXPORT(map_elements);

void map(const PixelMap& map, const Frames& frames) {
  constexpr std::size_t kUnit = HWY_NAMESPACE::kBlock;
  const std::size_t units = divide_up<std::size_t>(map.elements, kUnit);
  const std::size_t from_bytes = map.from_bytes();
  const std::size_t to_bytes = map.to_bytes();
  for_each_tile(frames, units, from_bytes / units, [&](const Tile& tile) {
    const auto end = std::min<std::size_t>(tile.end * kUnit, map.elements);
    HWY_DYNAMIC_DISPATCH(map_elements)(
        map, frames.from + tile.frame * from_bytes, frames.to + tile.frame * to_bytes,
        static_cast<std::uint32_t>(tile.first * kUnit), static_cast<std::uint32_t>(end));
  });
}

}  // namespace headrace::cpu
#endif
