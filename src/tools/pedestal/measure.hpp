// Checks dark recordings against each other, and sums their frames.
#pragma once

#include <atomic>
#include <cstdint>
#include <filesystem>
#include <optional>
#include <vector>

#include "tools/pedestal/pixel_sums.hpp"

namespace headrace::pedestal {

struct Darks {
  std::vector<std::filesystem::path> recordings;
  /// Whether the frames are a Jungfrau's raw words. Otherwise they are plain values.
  bool jungfrau = true;
  /// How many frames to leave out at the start of each recording.
  std::uint64_t skip = 0;
  /// Whose frames to take, of files that have those of several relays.
  std::optional<std::uint64_t> relay;
};

struct FrameCounts {
  std::uint64_t read = 0;
  std::uint64_t skipped = 0;
  /// Of those that were not skipped.
  std::uint64_t incomplete = 0;
};

struct Measurement {
  ArrayType frame;
  PixelSums sums;
  FrameCounts frames{};
};

/// Throws InputError, before it reads any frame, if the recordings do not suit. Throws Error once
/// `stop` is set.
Measurement measure(const Darks& darks, const std::atomic<bool>& stop);

}  // namespace headrace::pedestal
