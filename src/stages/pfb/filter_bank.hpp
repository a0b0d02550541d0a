// The sizes and the arithmetic of a polyphase filter bank, which the CPU and the GPU share.
//
// A block has 2 x `channels` numbers: real samples, or the I and Q of complex ones. Both kinds take
// a complex transform of `channels` points. For real samples, that treats each even sample and the
// next as one complex number, and `channel_of` separates their spectra afterwards.
#pragma once

#include <cstddef>
#include <cstdint>

#include "compute/element.hpp"
#include "stages/frames.hpp"

namespace headrace {

struct FilterBank {
  static constexpr std::uint32_t kMaxTaps = 256;

  struct alignas(8) Complex {
    float real;
    float imaginary;
  };

  Element from;
  std::uint32_t number_bytes = 0;
  bool complex = false;
  /// Whether the output is the power of each channel.
  bool power = false;
  std::uint32_t rows = 1;
  /// The blocks in one row of one frame. Each gives a spectrum.
  std::uint32_t blocks = 0;
  std::uint32_t channels = 0;
  std::uint32_t taps = 0;

  /// A block of weights for each tap.
  const float* weights = nullptr;
  /// For real samples, exp(-i pi k / `channels`) for each channel k.
  const Complex* twiddles = nullptr;
  /// The `taps` - 1 blocks of each row that came before the batch, and room for the next batch's.
  const std::byte* history = nullptr;
  std::byte* next_history = nullptr;

  [[nodiscard]] HEADRACE_PORTABLE std::size_t numbers() const { return 2 * std::size_t{channels}; }
  [[nodiscard]] HEADRACE_PORTABLE std::size_t block_bytes() const {
    return numbers() * number_bytes;
  }
  /// Returns where the batch has the `index`th block of a row, or its spectrum, counted in blocks.
  [[nodiscard]] HEADRACE_PORTABLE std::size_t place_of(std::uint32_t row,
                                                       std::uint32_t index) const {
    return (std::size_t{index / blocks} * rows + row) * blocks + index % blocks;
  }
  /// Here `index` counts from the start of the history. It is that of the first spectrum whose
  /// filter begins with the block.
  [[nodiscard]] HEADRACE_PORTABLE const std::byte* block_at(const std::byte* batch,
                                                            std::uint32_t row,
                                                            std::uint32_t index) const {
    if (index < taps - 1) return history + (std::size_t{row} * (taps - 1) + index) * block_bytes();
    return batch + place_of(row, index - (taps - 1)) * block_bytes();
  }

  /// `bin(k)` gives the transform's bins.
  template <typename Bin>
  [[nodiscard]] HEADRACE_PORTABLE Complex channel_of(std::uint32_t channel, const Bin& bin) const {
    const Complex own = bin(channel);
    if (complex) return own;
    const Complex mirrored = bin(channel == 0 ? 0 : channels - channel);
    const Complex odd{own.imaginary + mirrored.imaginary, mirrored.real - own.real};
    const Complex turn = twiddles[channel];
    return {(own.real + mirrored.real + turn.real * odd.real - turn.imaginary * odd.imaginary) / 2,
            (own.imaginary - mirrored.imaginary + turn.real * odd.imaginary +
             turn.imaginary * odd.real) /
                2};
  }
  HEADRACE_PORTABLE void store(Complex value, std::byte* output, std::size_t index) const {
    if (power) {
      return encode(value.real * value.real + value.imaginary * value.imaginary, false,
                    reinterpret_cast<float*>(output)[index]);
    }
    encode(value.real, false, value.real);
    encode(value.imaginary, false, value.imaginary);
    reinterpret_cast<Complex*>(output)[index] = value;
  }
};

namespace cuda {
/// Writes the filtered blocks as float32, in the order of their spectra, and the next history.
void filter_blocks(const FilterBank& bank, const Frames& frames, float* filtered,
                   CUstream_st* stream);
/// Makes the output from the transforms of those blocks.
void write_channels(const FilterBank& bank, const float* transformed, const Frames& frames,
                    CUstream_st* stream);
}  // namespace cuda

}  // namespace headrace
