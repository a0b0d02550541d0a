// The cheapest content in which every byte can be written and checked: 64-bit words that count up
// from a hash of their frame's id.
#pragma once

#include <cstddef>
#include <cstdint>

#include "pattern/pattern.hpp"

struct CUstream_st;

namespace headrace {

/// Frames that lie back to back and have consecutive ids.
struct StampedFrames {
  std::uint64_t first_id;
  std::uint32_t count;
  std::uint32_t words;  ///< The number of words in each frame, which is a multiple of 8.

  [[nodiscard]] HEADRACE_PORTABLE std::uint64_t first_word(std::uint32_t frame) const {
    return Pattern::mix(first_id + frame);
  }
};

void write_stamps(const StampedFrames& frames, std::byte* data);
bool has_stamps(const StampedFrames& frames, const std::byte* data);

/// These two queue their work on the stream. `faults` is in pinned memory, and is set to 1 if a
/// word is wrong.
void write_stamps_on_gpu(const StampedFrames& frames, std::byte* data, CUstream_st* stream);
void check_stamps_on_gpu(const StampedFrames& frames, const std::byte* data, std::uint32_t* faults,
                         CUstream_st* stream);

}  // namespace headrace
