// A row is 8 elements, which give one byte to each plane. A tile is 16 rows, which give a vector.
//
// A transposition of bytes puts the same byte of all 16 rows into one vector. The eight vectors
// that hold the same byte of each row's eight elements then exchange bits. Both steps need only
// the 16-byte vectors that every supported CPU has, so there is no dispatch.
#include "codec/bit_planes.hpp"

#include <array>
#include <cstdint>
#include <cstring>

namespace headrace::bslz4 {
namespace {

using ByteVector = std::uint8_t __attribute__((vector_size(16)));
using WordVector = std::uint64_t __attribute__((vector_size(16)));
using Eight = std::array<WordVector, 8>;

constexpr std::size_t kTileRows = 16;
using TileBytes = std::array<std::byte, kTileRows * 8 * kMaxElementBytes>;

/// Interleaves the bytes of the lower (0) or upper (8) halves of two vectors.
template <int H>
WordVector zip(WordVector a, WordVector b) {
  return reinterpret_cast<WordVector>(__builtin_shufflevector(
      reinterpret_cast<ByteVector>(a), reinterpret_cast<ByteVector>(b), H, H + 16, H + 1, H + 17,
      H + 2, H + 18, H + 3, H + 19, H + 4, H + 20, H + 5, H + 21, H + 6, H + 22, H + 7, H + 23));
}

/// Rotates the 7 bits of each byte's index left by 3.
[[gnu::always_inline]] inline void rotate_indices(Eight& vectors) {
  for (int round = 0; round < 3; ++round) {
    const Eight old = vectors;
    for (std::size_t i = 0; i < 4; ++i) {
      vectors[2 * i] = zip<0>(old[i], old[i + 4]);
      vectors[2 * i + 1] = zip<8>(old[i], old[i + 4]);
    }
  }
}

/// In every byte position, bit k of vector r changes places with bit r of vector k.
[[gnu::always_inline]] inline void exchange_bits(Eight& vectors) {
  const auto round = [&](std::size_t distance, std::uint64_t mask) {
    for (std::size_t i = 0; i < 8; ++i) {
      if ((i & distance) != 0) continue;
      const WordVector differing = ((vectors[i] >> distance) ^ vectors[i + distance]) & mask;
      vectors[i + distance] ^= differing;
      vectors[i] ^= differing << distance;
    }
  };
  round(1, 0x5555555555555555);
  round(2, 0x3333333333333333);
  round(4, 0x0f0f0f0f0f0f0f0f);
}

WordVector load_half(const std::byte* at) {
  std::uint64_t word = 0;
  std::memcpy(&word, at, sizeof word);
  return WordVector{word, 0};
}

void spread_tile(const std::byte* rows, std::byte* planes, std::size_t plane_bytes,
                 std::size_t width) {
  std::array<WordVector, 8 * kMaxElementBytes> columns;
  for (std::size_t part = 0; part < width; ++part) {
    Eight vectors;
    for (std::size_t row = 0; row < 8; ++row) {
      vectors[row] = zip<0>(load_half(rows + (row * width + part) * 8),
                            load_half(rows + ((row + 8) * width + part) * 8));
    }
    rotate_indices(vectors);
    for (std::size_t i = 0; i < 8; ++i) columns[part * 8 + i] = vectors[i];
  }
  for (std::size_t byte = 0; byte < width; ++byte) {
    Eight vectors;
    for (std::size_t i = 0; i < 8; ++i) vectors[i] = columns[i * width + byte];
    exchange_bits(vectors);
    for (std::size_t bit = 0; bit < 8; ++bit)
      std::memcpy(planes + (byte * 8 + bit) * plane_bytes, &vectors[bit], kTileRows);
  }
}

void gather_tile(const std::byte* planes, std::size_t plane_bytes, std::byte* rows,
                 std::size_t width) {
  std::array<WordVector, 8 * kMaxElementBytes> columns;
  for (std::size_t byte = 0; byte < width; ++byte) {
    Eight vectors;
    for (std::size_t bit = 0; bit < 8; ++bit)
      std::memcpy(&vectors[bit], planes + (byte * 8 + bit) * plane_bytes, kTileRows);
    exchange_bits(vectors);
    for (std::size_t i = 0; i < 8; ++i) columns[i * width + byte] = vectors[i];
  }
  for (std::size_t part = 0; part < width; ++part) {
    Eight vectors;
    for (std::size_t i = 0; i < 8; ++i) vectors[i] = columns[part * 8 + i];
    rotate_indices(vectors);
    for (std::size_t row = 0; row < kTileRows; ++row) {
      const std::uint64_t word = vectors[row / 2][row % 2];
      std::memcpy(rows + (row * width + part) * 8, &word, sizeof word);
    }
  }
}

}  // namespace

void to_bit_planes(const std::byte* from, std::byte* to, std::size_t elements,
                   std::size_t element_bytes) {
  const std::size_t rows = elements / 8;
  const std::size_t row_bytes = 8 * element_bytes;
  std::size_t row = 0;
  for (; row + kTileRows <= rows; row += kTileRows)
    spread_tile(from + row * row_bytes, to + row, rows, element_bytes);
  if (row == rows) return;
  TileBytes padded{};
  TileBytes planes;
  std::memcpy(padded.data(), from + row * row_bytes, (rows - row) * row_bytes);
  spread_tile(padded.data(), planes.data(), kTileRows, element_bytes);
  for (std::size_t plane = 0; plane < row_bytes; ++plane)
    std::memcpy(to + plane * rows + row, &planes[plane * kTileRows], rows - row);
}

void from_bit_planes(const std::byte* from, std::byte* to, std::size_t elements,
                     std::size_t element_bytes) {
  const std::size_t rows = elements / 8;
  const std::size_t row_bytes = 8 * element_bytes;
  std::size_t row = 0;
  for (; row + kTileRows <= rows; row += kTileRows)
    gather_tile(from + row, rows, to + row * row_bytes, element_bytes);
  if (row == rows) return;
  TileBytes planes{};
  TileBytes padded;
  for (std::size_t plane = 0; plane < row_bytes; ++plane)
    std::memcpy(&planes[plane * kTileRows], from + plane * rows + row, rows - row);
  gather_tile(planes.data(), kTileRows, padded.data(), element_bytes);
  std::memcpy(to + row * row_bytes, padded.data(), (rows - row) * row_bytes);
}

}  // namespace headrace::bslz4
