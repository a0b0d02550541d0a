// What the detectors that send SLS packets look like. The header names the detector, but gives
// neither its size nor the depth of its pixels.
#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

#include "headrace/types.hpp"

namespace headrace::sls {

/// A detector whose parts are rectangles of pixels. A part is what one UDP port sends.
struct Detector {
  std::uint8_t type;  ///< The header's `detector_type`.
  std::string_view name;
  std::uint32_t width;         ///< The pixels in a line of a part.
  std::uint32_t most_lines;    ///< The lines of a part, if it is read out whole.
  std::uint32_t payload;       ///< At 10 Gbit/s.
  std::uint32_t parts_across;  ///< How many parts of one module stand side by side.
  bool flips_even_rows;        ///< The parts in rows 0, 2, 4 and so on send their last line first.

  /// How many packets each half of a module has, where two ports carry its upper and lower half.
  [[nodiscard]] std::uint32_t packets_in_half() const { return most_lines * width / payload; }
};

inline constexpr Detector kEiger{1, "Eiger", 512, 256, 4096, 2, true};
inline constexpr Detector kJungfrau{3, "Jungfrau", 1024, 512, 8192, 1, false};
inline constexpr Detector kMoench{5, "Moench", 400, 400, 6400, 1, false};

/// What the headers of a detector's packets show.
struct Readout {
  std::uint8_t type;
  std::uint32_t rows;  ///< The rows and columns of parts.
  std::uint32_t columns;
  std::uint32_t packets;  ///< How many packets each part sends for a frame.
  std::uint32_t payload;
};

struct Image {
  std::string_view detector;
  /// Eiger's pixels of 4 and 12 bits are packed, so for them the last axis counts bytes.
  ArrayType type;
  std::uint32_t bits;
};

/// The image that a detector's parts make side by side, or nothing if the detector is unknown or
/// cannot send such a readout. An Eiger's headers are the same for half the lines as for half the
/// bits. It is taken to be read out whole if that is possible, and otherwise to have 16 or 32 bits.
std::optional<Image> image_of(const Readout& readout);

/// The detector whose parts have that many lines of that many elements, or null.
const Detector* detector_with_part(std::uint64_t lines, std::uint64_t width,
                                   std::size_t element_bytes);

}  // namespace headrace::sls
