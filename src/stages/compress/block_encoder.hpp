// How the 32 lanes of a warp turn one block of a frame into an LZ4 block of its bit planes.
//
// The parse is greedy and goes in order, as the LZ4 library's does, which keeps the sizes close to
// the library's. The lanes share each step: they try 32 positions for a match at once, compare 128
// bytes of it at once, and copy the literals together.
//
// All lanes hold the same variables, and differ only inside the two calls of a `Warp`, after each
// of which they see one another's writes. A loop can therefore stand in for the warp in tests.
//
//   each(function)   Calls `function(lane)` for every lane.
//   first(function)  Does the same, and returns the lowest lane's result that is not 0, or else 0.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>

#include "codec/bslz4.hpp"
#include "core/portable.hpp"

#ifdef __CUDA_ARCH__
#define HEADRACE_UNROLL _Pragma("unroll")
#else
#define HEADRACE_UNROLL
#endif

namespace headrace::bslz4 {

inline constexpr std::uint32_t kLanes = 32;

/// The shared memory of one warp.
struct alignas(16) EncoderMemory {
  static constexpr std::uint32_t kHashBits = 11;

  /// The word after the block lets its last bytes be read as part of a whole word.
  std::array<std::uint32_t, kBlockBytes / 4 + 1> planes;
  /// The latest position that was seen with each hash of four bytes.
  std::array<std::uint16_t, 1U << kHashBits> latest;
};

/// The most bytes that an LZ4 block of so many plain bytes has.
constexpr std::uint32_t most_encoded(std::uint32_t bytes) { return bytes + bytes / 255 + 16; }

template <typename Warp>
class BlockEncoder {
 public:
  /// `bytes` is a multiple of 8 elements, and at most kBlockBytes.
  HEADRACE_PORTABLE BlockEncoder(EncoderMemory& memory, std::uint32_t bytes, std::uint8_t* to)
      : memory_(memory), bytes_(bytes), to_(to) {}

  /// Returns the size of the LZ4 block. `from` needs no alignment.
  template <std::uint32_t Width>
  HEADRACE_PORTABLE std::uint32_t encode(const std::byte* from) {
    if (reinterpret_cast<std::uintptr_t>(from) % alignof(Row<Width>) == 0) {
      transpose<Width, true>(from);
    } else {
      transpose<Width, false>(from);
    }
    return parse(bytes_ / (8 * Width));
  }

 private:
  static constexpr std::uint32_t kMinMatch = 4;
  // LZ4 has no match that starts in a block's last 11 bytes, or that reaches into its last 5.
  static constexpr std::uint32_t kStartMargin = 12;
  static constexpr std::uint32_t kEndMargin = 5;
  static constexpr std::uint32_t kLongInToken = 15;

  /// Eight elements, which give one byte to each plane.
  template <std::uint32_t Width>
  struct alignas(Width == 1 ? 8 : 16) [[gnu::may_alias]] Row {
    std::uint32_t words[2 * Width];  // NOLINT(modernize-avoid-c-arrays)
  };

  struct Match {
    std::uint32_t start;
    std::uint32_t end;
    std::uint32_t distance;
  };

  template <std::uint32_t Width, bool Aligned>
  HEADRACE_PORTABLE static Row<Width> load_row(const std::byte* from) {
    if constexpr (Aligned) return *reinterpret_cast<const Row<Width>*>(from);
    Row<Width> row{};
    HEADRACE_UNROLL
    for (std::uint32_t i = 0; i < 8 * Width; ++i)
      row.words[i / 4] |= static_cast<std::uint32_t>(from[i]) << (i % 4 * 8);
    return row;
  }

  /// Bit k of byte r changes places with bit r of byte k.
  HEADRACE_PORTABLE static std::uint64_t transpose_bits(std::uint64_t bits) {
    const auto exchange = [&](std::uint32_t distance, std::uint64_t mask) {
      const std::uint64_t differing = (bits ^ (bits >> distance)) & mask;
      bits ^= differing ^ (differing << distance);
    };
    exchange(7, 0x00aa00aa00aa00aa);
    exchange(14, 0x0000cccc0000cccc);
    exchange(28, 0x00000000f0f0f0f0);
    return bits;
  }

  template <std::uint32_t Width>
  HEADRACE_PORTABLE static void spread(const Row<Width>& row, std::uint8_t* to,
                                       std::uint32_t plane_bytes) {
    HEADRACE_UNROLL
    for (std::uint32_t byte = 0; byte < Width; ++byte) {
      std::uint64_t bits = 0;
      HEADRACE_UNROLL
      for (std::uint32_t element = 0; element < 8; ++element) {
        const std::uint32_t at = element * Width + byte;
        bits |= std::uint64_t{row.words[at / 4] >> (at % 4 * 8) & 0xffU} << (8 * element);
      }
      bits = transpose_bits(bits);
      HEADRACE_UNROLL
      for (std::uint32_t bit = 0; bit < 8; ++bit, to += plane_bytes)
        *to = static_cast<std::uint8_t>(bits >> (8 * bit));
    }
  }

  template <std::uint32_t Width, bool Aligned>
  HEADRACE_PORTABLE void transpose(const std::byte* from) {
    // A lane loads several rows before it uses one, so that it waits for memory less often.
    constexpr std::uint32_t kAtOnce = Aligned ? std::min(16 / Width, 8U) : 1;
    const std::uint32_t rows = bytes_ / (8 * Width);
    Warp::each([&](std::uint32_t lane) {
      for (std::uint32_t first = lane; first < rows; first += kAtOnce * kLanes) {
        std::array<Row<Width>, kAtOnce> loaded;
        HEADRACE_UNROLL
        for (std::uint32_t i = 0; i < kAtOnce; ++i) {
          const std::size_t row = std::min(first + i * kLanes, rows - 1);
          loaded[i] = load_row<Width, Aligned>(from + row * 8 * Width);
        }
        HEADRACE_UNROLL
        for (std::uint32_t i = 0; i < kAtOnce; ++i) {
          if (const std::uint32_t row = first + i * kLanes; row < rows)
            spread<Width>(loaded[i], planes() + row, rows);
        }
      }
      if (lane == 0) memory_.planes[bytes_ / 4] = 0;
      for (std::uint32_t i = lane; i < memory_.latest.size(); i += kLanes) memory_.latest[i] = 0;
    });
  }

  [[nodiscard]] HEADRACE_PORTABLE std::uint8_t* planes() const {
    return reinterpret_cast<std::uint8_t*>(memory_.planes.data());
  }

  [[nodiscard]] HEADRACE_PORTABLE std::uint32_t word_at(std::uint32_t at) const {
    const std::uint64_t both =
        std::uint64_t{memory_.planes[at / 4 + 1]} << 32U | memory_.planes[at / 4];
    return static_cast<std::uint32_t>(both >> (at % 4 * 8));
  }

  [[nodiscard]] HEADRACE_PORTABLE std::uint16_t& latest_of(std::uint32_t word) const {
    return memory_.latest[word * 2654435761U >> (32 - EncoderMemory::kHashBits)];
  }

  /// Returns where the bytes from `at` on stop being those that lie `distance` before them.
  [[nodiscard]] HEADRACE_PORTABLE std::uint32_t end_of_match(std::uint32_t at,
                                                             std::uint32_t distance) const {
    const std::uint32_t limit = bytes_ - kEndMargin;
    for (;; at += 4 * kLanes) {
      const std::uint32_t end = Warp::first([&](std::uint32_t lane) {
        const std::uint32_t own = std::min(at + 4 * lane, limit);
        const std::uint32_t differing = word_at(own) ^ word_at(own - distance);
        if (differing == 0) return own == limit ? limit : 0;
        const std::uint32_t same = ((differing & 0xffU) == 0 ? 1 : 0) +
                                   ((differing & 0xffffU) == 0 ? 1 : 0) +
                                   ((differing & 0xffffffU) == 0 ? 1 : 0);
        return std::min(own + same, limit);
      });
      if (end != 0) return end;
    }
  }

  /// Looks for a match that starts at one of the 32 positions from `at` on, and remembers those
  /// that it passes. The match's distance is 0 if there is none.
  [[nodiscard]] HEADRACE_PORTABLE Match find_match(std::uint32_t at) const {
    const std::uint32_t last = bytes_ - kStartMargin;
    const std::uint32_t found = Warp::first([&](std::uint32_t lane) {
      const std::uint32_t own = std::min(at + lane, last);
      const std::uint32_t word = word_at(own);
      const std::uint32_t earlier = latest_of(word);
      // The table does not have the other lanes' positions yet, so it would miss a run.
      const bool runs = word_at(own - 1) == word;
      const bool repeats = earlier < own && word_at(earlier) == word;
      return repeats ? own << 16U | (own - earlier) : runs ? own << 16U | 1U : 0;
    });
    Match match{found >> 16U, 0, found & 0xffffU};
    const std::uint32_t passed = found == 0 ? last : match.start;
    // Lanes with the same hash race for one entry. Any may win, as a match is compared before use.
    Warp::each([&](std::uint32_t lane) {
      const std::uint32_t own = at + lane;
      if (own <= passed) latest_of(word_at(own)) = static_cast<std::uint16_t>(own);
    });
    if (found != 0) match.end = end_of_match(match.start + kMinMatch, match.distance);
    return match;
  }

  /// Tries two repeats that bit planes are full of. One is a run of one byte. The other is the
  /// plane before, as an invalid pixel has the same bit in many planes. With the table alone,
  /// sparse counts would take up to 14% more bytes than they do with the library.
  [[nodiscard]] HEADRACE_PORTABLE Match improve(Match match, std::uint32_t plane_bytes) const {
    const std::uint32_t next = match.start + 1;
    if (match.distance != 1 && next + kStartMargin <= bytes_ &&
        word_at(match.start) == word_at(next)) {
      if (const std::uint32_t end = end_of_match(next, 1); end > match.end + 1)
        match = {next, end, 1};
    }
    // A longer match would have to include the byte that ended this one.
    const std::uint32_t probe = match.end + 1 - kMinMatch;
    if (match.start >= plane_bytes && word_at(probe) == word_at(probe - plane_bytes)) {
      if (const std::uint32_t end = end_of_match(match.start, plane_bytes); end > match.end)
        match = {match.start, end, plane_bytes};
    }
    return match;
  }

  /// Writes the bytes that follow a length which does not fit its token.
  HEADRACE_PORTABLE void put_length(std::uint32_t length) {
    if (length < kLongInToken) return;
    const std::uint32_t rest = length - kLongInToken;
    Warp::each([&](std::uint32_t lane) {
      for (std::uint32_t i = lane; i <= rest / 255; i += kLanes)
        to_[size_ + i] = static_cast<std::uint8_t>(i < rest / 255 ? 255 : rest % 255);
    });
    size_ += rest / 255 + 1;
  }

  /// Writes the literals before a match, and then the match, unless its distance is 0.
  HEADRACE_PORTABLE void put_sequence(const Match& match) {
    const std::uint32_t literals = match.start - anchor_;
    const std::uint32_t length = match.distance == 0 ? 0 : match.end - match.start - kMinMatch;
    const std::uint32_t token_at = size_++;
    put_length(literals);
    const std::uint32_t count = literals + (match.distance == 0 ? 0 : 2);
    Warp::each([&](std::uint32_t lane) {
      if (lane == 0) {
        to_[token_at] = static_cast<std::uint8_t>(std::min(literals, +kLongInToken) << 4U |
                                                  std::min(length, +kLongInToken));
      }
      for (std::uint32_t i = lane; i < count; i += kLanes) {
        to_[size_ + i] = i < literals
                             ? planes()[anchor_ + i]
                             : static_cast<std::uint8_t>(match.distance >> (8 * (i - literals)));
      }
    });
    size_ += count;
    put_length(length);
    anchor_ = match.end;
  }

  HEADRACE_PORTABLE std::uint32_t parse(std::uint32_t plane_bytes) {
    for (std::uint32_t at = 1; at + kStartMargin <= bytes_;) {
      const Match match = find_match(at);
      if (match.distance != 0) put_sequence(improve(match, plane_bytes));
      at = match.distance != 0 ? anchor_ : at + kLanes;
    }
    put_sequence({bytes_, bytes_, 0});
    return size_;
  }

  EncoderMemory& memory_;
  std::uint32_t bytes_;
  std::uint8_t* to_;
  std::uint32_t size_ = 0;
  /// The first byte that no sequence has covered yet.
  std::uint32_t anchor_ = 0;
};

}  // namespace headrace::bslz4
