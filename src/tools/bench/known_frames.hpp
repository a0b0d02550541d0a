// The frames of `headrace bench compress`, and the check of their chunks.
#pragma once

#include <array>
#include <atomic>
#include <cstdint>
#include <mutex>
#include <vector>

#include "core/bytes.hpp"
#include "pattern/signal.hpp"

namespace headrace::bench {

/// The frames repeat after this many. It is prime, so that no buffer whose size is a round number
/// can hide a stale frame.
inline constexpr std::size_t kKnownFrames = 7;

/// Poisson counts with that mean. One pixel in 10,000 is a spot of up to 2,000 more, and one in
/// 2,000 is invalid in every frame. `T` is `std::uint8_t`, `std::int16_t` or `std::uint32_t`.
template <typename T>
Signal make_photons(std::size_t pixels, double mean);
/// Every bit is random.
Signal make_noise(std::size_t frame_bytes);

/// What a Jungfrau sends when it sees certain photons, with the constants that give those back.
struct JungfrauRun {
  static constexpr double kKev = 12.4;
  static constexpr std::array kGains{41.0, -1.439, -0.1145};

  /// `photons` are those of `make_photons<std::int16_t>`.
  explicit JungfrauRun(const Signal& photons);

  Signal raw;
  /// A plane for each gain stage. It is NaN for an invalid pixel.
  std::vector<float> pedestals;
};

/// Checks chunks against the frames that they should hold. Several threads may use it at once.
class ChunkChecker {
 public:
  /// The frames must outlive it.
  ChunkChecker(const Signal& frames, std::size_t element_bytes)
      : frames_(frames), element_bytes_(element_bytes) {}

  /// Throws Error unless the chunk holds the frame with that id. A chunk that equals the first
  /// of the same frame is not checked again, so one error must fail the whole run.
  void check(std::uint64_t id, Bytes chunk);
  [[nodiscard]] std::uint64_t checked() const { return checked_; }
  /// How many times smaller than their frames the chunks were.
  [[nodiscard]] double ratio() const;
  /// The same for the chunks that the LZ4 library makes, which are those of the bitshuffle library.
  [[nodiscard]] double ratio_of_library() const;

 private:
  struct Known {
    std::once_flag once;
    std::vector<std::byte> chunk;
  };

  [[nodiscard]] Bytes frame(std::uint64_t id) const;
  void check_in_full(std::uint64_t id, Bytes chunk) const;

  const Signal& frames_;
  std::size_t element_bytes_;
  std::array<Known, kKnownFrames> known_;
  std::atomic<std::uint64_t> checked_{0};
  std::atomic<std::uint64_t> chunk_bytes_{0};
};

}  // namespace headrace::bench
