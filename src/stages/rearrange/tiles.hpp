// How a GPU rearranges frames, whatever the map. A block of threads takes one tile: it reads a list
// of the input's words into shared memory, and puts a list of the output's words together from
// there. Both lists are sorted, so that neighbouring threads use neighbouring addresses.
//
// A sector of 32 bytes is much slower to write if two tiles share it. Where sectors begin depends
// on a frame's phase, which is its address modulo their size. Tiles therefore overlap a little, and
// each word says in which phases its tile stores it.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

#include "core/portable.hpp"
#include "stages/frames.hpp"

namespace headrace {

using InvalidBytes = std::array<std::byte, 8>;

struct Tiles {
  /// The length of a tile's lists. Unused sources at their ends are `kNone`.
  static constexpr std::uint32_t kWords = 4096;
  static constexpr std::uint32_t kNone = ~0U;
  /// Phases count words.
  static constexpr std::uint32_t kPhases = 8;

  /// A word has 4 bytes, unless a frame's size is no multiple of that.
  std::uint32_t word_bytes;
  /// A part is an element, or one word of a wider element.
  std::uint32_t part_bytes;
  std::uint32_t count;
  std::uint32_t input_words;
  std::uint32_t output_words;
  const std::uint32_t* sources;
  const std::uint32_t* targets;
  /// For each target word, a bit for each phase.
  const std::uint8_t* phases;
  /// For each part of each target word, its byte offset in shared memory.
  const std::uint16_t* offsets;
  /// This follows the tile's words in shared memory.
  InvalidBytes invalid;

  /// Where a tile's source word lies in shared memory. The words of a column, which have a stride
  /// of a power of two, then lie in different banks.
  HEADRACE_PORTABLE static std::uint32_t slot_of(std::uint32_t word) {
    return word ^ ((word >> 5U ^ word >> 10U) & 31U);
  }
};

namespace cuda {
void rearrange(const Tiles& tiles, const Frames& frames, CUstream_st* stream);
}

}  // namespace headrace
