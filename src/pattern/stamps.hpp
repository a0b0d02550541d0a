// The cheapest content of which every byte can be written and checked: 64-bit words that count on
// from a number made of their frame's id.
#pragma once

#include <cstddef>
#include <cstdint>

#include "pattern/pattern.hpp"

struct CUstream_st;

namespace headrace {

/// Frames that lie back to back, with ids that follow one another.
struct StampedFrames {
  std::uint64_t first_id;
  std::uint32_t count;
  std::uint32_t words;  ///< Of each. A multiple of 8.

  [[nodiscard]] HEADRACE_PORTABLE std::uint64_t first_word(std::uint32_t frame) const {
    return Pattern::mix(first_id + frame);
  }
};

void write_stamps(const StampedFrames& frames, std::byte* data);
bool has_stamps(const StampedFrames& frames, const std::byte* data);

/// These two queue their work. `faults` is pinned memory, which is set to 1 if a word is wrong.
void write_stamps_on_gpu(const StampedFrames& frames, std::byte* data, CUstream_st* stream);
void check_stamps_on_gpu(const StampedFrames& frames, const std::byte* data, std::uint32_t* faults,
                         CUstream_st* stream);

}  // namespace headrace
