#include "codec/bslz4.hpp"

#include <gtest/gtest.h>

#include <algorithm>
#include <random>
#include <vector>

#include "codec/bit_planes.hpp"
#include "headrace/error.hpp"

namespace headrace::bslz4 {
namespace {

using Data = std::vector<std::byte>;

/// One byte in `one_in` is random, and the others are 0.
Data random_bytes(std::size_t size, unsigned one_in, std::mt19937& random) {
  Data bytes(size);
  for (std::byte& byte : bytes) {
    if (random() % one_in == 0) byte = static_cast<std::byte>(random());
  }
  return bytes;
}

Data planes_bit_by_bit(Bytes plain, std::size_t width) {
  const std::size_t elements = plain.size() / width;
  Data planes(plain.size());
  for (std::size_t element = 0; element < elements; ++element) {
    for (std::size_t bit = 0; bit < 8 * width; ++bit) {
      const std::byte value = (plain[element * width + bit / 8] >> (bit % 8)) & std::byte{1};
      planes[(bit * elements + element) / 8] |= value << (element % 8);
    }
  }
  return planes;
}

Data compressed(Bytes plain, std::size_t width) {
  Data chunk(most_bytes(plain.size()));
  chunk.resize(compress(plain, width, chunk));
  return chunk;
}

/// Makes a chunk with blocks of any size, in which each LZ4 block is one run of literals.
Data chunk_of_literals(Bytes plain, std::size_t width, std::size_t block_bytes) {
  Data chunk(kHeaderBytes);
  store_big<std::uint64_t>(chunk.data(), plain.size());
  store_big(&chunk[8], static_cast<std::uint32_t>(block_bytes));
  while (const std::size_t size = std::min(block_bytes, plain.size() / (8 * width) * 8 * width)) {
    const std::size_t start = chunk.size();
    chunk.resize(start + 4);
    chunk.push_back(static_cast<std::byte>(std::min<std::size_t>(size, 15) << 4U));
    if (size >= 15) {
      chunk.insert(chunk.end(), (size - 15) / 255, std::byte{255});
      chunk.push_back(static_cast<std::byte>((size - 15) % 255));
    }
    std::ranges::copy(planes_bit_by_bit(plain.first(size), width), std::back_inserter(chunk));
    store_big(&chunk[start], static_cast<std::uint32_t>(chunk.size() - start - 4));
    plain = plain.subspan(size);
  }
  std::ranges::copy(plain, std::back_inserter(chunk));
  return chunk;
}

TEST(Bslz4, PlanesHoldEachBitOfEachElement) {
  std::mt19937 random(1);  // NOLINT(bugprone-random-generator-seed): tests must repeat.
  for (const std::size_t width : {1, 2, 4, 8, 16}) {
    for (const std::size_t elements : {8, 120, 128, 136, 1000}) {
      const Data plain = random_bytes(elements * width, 1, random);
      Data planes(plain.size());
      to_bit_planes(plain.data(), planes.data(), elements, width);
      ASSERT_EQ(planes, planes_bit_by_bit(plain, width)) << width << " x " << elements;
      Data back(plain.size());
      from_bit_planes(planes.data(), back.data(), elements, width);
      ASSERT_EQ(back, plain) << width << " x " << elements;
    }
  }
}

TEST(Bslz4, FramesOfAnySizeComeBack) {
  std::mt19937 random(2);  // NOLINT(bugprone-random-generator-seed): tests must repeat.
  for (const std::size_t width : {1, 2, 4, 8, 16}) {
    for (const std::size_t elements : {0, 1, 7, 8, 9, 513, 8191, 8192, 8199, 40001}) {
      for (const unsigned one_in : {1, 100}) {
        const Data plain = random_bytes(elements * width, one_in, random);
        const Data chunk = compressed(plain, width);
        check_framing(chunk, width, plain.size());
        Data back(plain.size());
        decompress(chunk, width, back);
        ASSERT_EQ(back, plain) << width << " x " << elements;
      }
    }
  }
}

TEST(Bslz4, ReadsTheBlockSizesOfOtherWriters) {
  std::mt19937 random(3);  // NOLINT(bugprone-random-generator-seed): tests must repeat.
  const Data plain = random_bytes(std::size_t{4} * 70003, 1, random);
  for (const std::size_t block_bytes : {32, 96, 4096, 65536, 1 << 30}) {
    const Data chunk = chunk_of_literals(plain, 4, block_bytes);
    Data back(plain.size());
    decompress(chunk, 4, back);
    EXPECT_EQ(back, plain) << block_bytes;
    if (block_bytes == 32) {
      EXPECT_THROW(check_framing(chunk, 4, plain.size()), Error);
    } else {
      EXPECT_NO_THROW(check_framing(chunk, 4, plain.size()));
    }
  }
}

TEST(Bslz4, RefusesAChunkOfTheWrongLength) {
  std::mt19937 random(4);  // NOLINT(bugprone-random-generator-seed): tests must repeat.
  Data plain = random_bytes(20006, 50, random);
  Data chunk = compressed(plain, 2);
  for (auto end = chunk.begin(); end != chunk.end(); ++end)
    ASSERT_THROW(decompress(Data(chunk.begin(), end), 2, plain), Error);
  EXPECT_THROW(check_framing(chunk, 2, plain.size() + 2), Error);
  chunk.emplace_back();
  EXPECT_THROW(check_framing(chunk, 2, plain.size()), Error);
}

// The format has no checksum, so some damage passes. The sanitizers watch the bounds.
TEST(Bslz4, DamageIsRefusedOrStaysWithinTheFrame) {
  std::mt19937 random(5);  // NOLINT(bugprone-random-generator-seed): tests must repeat.
  Data plain = random_bytes(20006, 50, random);
  const Data chunk = compressed(plain, 2);
  int refused = 0;
  for (int round = 0; round < 1000; ++round) {
    Data damaged = chunk;
    damaged[random() % (round % 2 == 0 ? 20 : chunk.size())] = static_cast<std::byte>(random());
    try {
      decompress(damaged, 2, plain);
    } catch (const Error&) {
      ++refused;
    }
  }
  EXPECT_GT(refused, 400);
}

}  // namespace
}  // namespace headrace::bslz4
