// Unaligned integers in either byte order.
#pragma once

#include <bit>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <span>

namespace headrace {

static_assert(std::endian::native == std::endian::little, "Headrace needs a little-endian CPU");

using Bytes = std::span<const std::byte>;

/// An integer wide enough for any 64-bit field times any 63-bit constant.
__extension__ using Wide = __int128;

template <typename T>
T load(const std::byte* at, std::endian order = std::endian::little) {
  T value;
  std::memcpy(&value, at, sizeof value);
  if (order == std::endian::little) return value;
  return static_cast<T>(__builtin_bswap64(value) >> (64 - 8 * sizeof(T)));
}

template <typename T>
T load_big(const std::byte* at) {
  return load<T>(at, std::endian::big);
}

template <typename T>
void store_big(std::byte* at, T value) {
  const std::uint64_t swapped = __builtin_bswap64(value) >> (64 - 8 * sizeof(T));
  std::memcpy(at, &swapped, sizeof(T));
}

/// Division that rounds down, also below zero. `divisor` is positive.
inline Wide floor_divide(Wide value, Wide divisor) {
  // 128-bit division is a library call, several times slower than the instruction.
  if (((value | divisor) >> 64) == 0) {
    return static_cast<std::uint64_t>(value) / static_cast<std::uint64_t>(divisor);
  }
  return value / divisor - (value % divisor < 0 ? 1 : 0);
}

}  // namespace headrace
