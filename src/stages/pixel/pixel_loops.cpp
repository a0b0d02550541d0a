#include <algorithm>
#include <array>
#include <optional>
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

// These are compiled for each instruction set too, so they must come after Highway.
#include "stages/pixel/number_blocks-inl.hpp"
#include "stages/pixel/unpacker-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace headrace::cpu::HWY_NAMESPACE {
namespace {

/// The type of the codes that an Unpacker gives.
DType type_of_codes(const Packing& packing) {
  return packing.is_signed ? DType::int32 : DType::uint32;
}

/// Loads a block of a frame. `unpacker` is null unless the frame is packed.
template <typename Number>
void fetch(const PixelMap& map, const Unpacker* unpacker, const std::byte* frame,
           std::uint32_t first, std::span<Number> numbers) {
  if (unpacker == nullptr) return load_numbers(map.from, frame, first, numbers);
  if constexpr (std::is_same_v<Number, float>) {
    if (map.packing.bits < Packing::kMaxBits) return unpacker->values(frame, first, numbers);
  }
  alignas(64) std::array<std::uint32_t, kBlock> codes;
  unpacker->codes(frame, first, std::span(codes).first(numbers.size()));
  load_numbers({type_of_codes(map.packing)}, reinterpret_cast<const std::byte*>(codes.data()), 0,
               numbers);
}

HWY_NOINLINE HWY_FLATTEN void operate(std::span<const Operation> operations,
                                      std::span<float> numbers) {
  for (const Operation& operation : operations) {
    operation.apply([&](auto function) HWY_ATTR {
      for (float& number : numbers) number = function(number);
    });
  }
}

/// Unpacks samples whose codes are already the output's elements.
void copy_codes(const Unpacker& unpacker, const std::byte* from, std::byte* to, std::uint32_t first,
                std::uint32_t end) {
  alignas(64) std::array<std::uint32_t, kBlock> block;
  for (; first < end; first += kBlock) {
    const std::span codes(block.data(), std::min(kBlock, end - first));
    unpacker.codes(from, first, codes);
    std::ranges::copy(codes, reinterpret_cast<std::uint32_t*>(to) + first);
  }
}

void map_integers(const PixelMap& map, const Unpacker* unpacker, const std::byte* from,
                  std::byte* to, std::uint32_t first, std::uint32_t end) {
  if (unpacker != nullptr && !map.to.marks && map.to.dtype == type_of_codes(map.packing))
    return copy_codes(*unpacker, from, to, first, end);
  std::array<ExactInteger, kBlock> block;
  for (; first < end; first += kBlock) {
    const std::span numbers(block.data(), std::min(kBlock, end - first));
    fetch(map, unpacker, from, first, numbers);
    store_numbers(numbers, map.to, to, first);
  }
}

void map_floats(const PixelMap& map, const Unpacker* unpacker, const std::byte* from, std::byte* to,
                std::uint32_t first, std::uint32_t end) {
  const std::span operations(map.operations.data(), map.count);
  // Short blocks let the CPU prefetch the next one's input and output while it computes.
  constexpr std::uint32_t kShortBlock = kBlock / 4;
  alignas(64) std::array<float, kShortBlock> block;
  for (; first < end; first += kShortBlock) {
    const std::span numbers(block.data(), std::min(kShortBlock, end - first));
    fetch(map, unpacker, from, first, numbers);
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
  std::optional<Unpacker> packed;
  const Unpacker* const unpacker = map.packing.bits != 0 ? &packed.emplace(map.packing) : nullptr;
  // A float32 rounds only integers that a type of 16 bits clamps anyway.
  if (map.integers_only && size_of(map.to.dtype) > 2)
    return map_integers(map, unpacker, from, to, first, end);
  map_floats(map, unpacker, from, to, first, end);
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
