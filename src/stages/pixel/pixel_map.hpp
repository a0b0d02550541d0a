// Arithmetic that treats each element on its own. Neighbouring stages of this kind are fused into
// one PixelMap, so that a frame is read and written only once.
#pragma once

#include <array>
#include <cstddef>

#include "compute/element.hpp"
#include "stages/frames.hpp"
#include "stages/pixel/packing.hpp"

namespace headrace {

struct Operation {
  enum class Kind : std::uint8_t {
    affine,      ///< Gives `first` * x + `second`, rounded once.
    at_least,    ///< Raises x to `first`. NaN stays NaN.
    to_integer,  ///< Rounds, and clamps from `first` to `second`. NaN becomes `invalid`.
    to_half,
    to_bfloat,
  };

  Kind kind = Kind::affine;
  float first = 1;
  float second = 0;
  float invalid = 0;

  /// `each` applies a function to a whole block of numbers, so that the switch runs once for the
  /// block.
  template <typename Each>
  HEADRACE_PORTABLE void apply(Each each) const {
    const float a = first;
    const float b = second;
    const float otherwise = invalid;
    switch (kind) {
      case Kind::affine:
        return each([=](float x) { return fmaf(a, x, b); });
      case Kind::at_least:
        return each([=](float x) { return x < a ? a : x; });
      case Kind::to_integer:
        // Adding 0 turns -0 into 0.
        return each([=](float x) { return x != x ? otherwise : rintf(clamp(x, a, b)) + 0.0F; });
      case Kind::to_half:
        return each([](float x) { return static_cast<float>(Half::from(x)); });
      case Kind::to_bfloat:
        return each([](float x) { return static_cast<float>(BFloat::from(x)); });
    }
  }
};

/// Computes (x - subtract) / divide, with constants for each pixel. An invalid pixel subtracts NaN.
struct Calibration {
  enum class Kind : std::uint8_t {
    none,
    flat_field,
    jungfrau,  ///< Each constant has a plane for each gain.
  };
  static constexpr std::size_t kGains = 3;
  /// Jungfrau words below this are of the first gain, as nearly all are.
  static constexpr float kFirstGainEnd = 0x4000;

  Kind kind = Kind::none;
  const float* subtract = nullptr;
  const float* divide = nullptr;

  /// Whether a Jungfrau word holds no measurement.
  [[nodiscard]] HEADRACE_PORTABLE static bool is_invalid(std::uint32_t word) {
    return word >> 14U == 2 || word == 0xffff || word == 0x4000;
  }

  /// Calibrates a Jungfrau word that is not of the first gain.
  [[nodiscard]] HEADRACE_PORTABLE float switched(float number, std::size_t pixel,
                                                 std::size_t pixels) const {
    const auto word = static_cast<std::uint32_t>(number);
    if (is_invalid(word)) return kNan;
    const std::size_t at = (word >> 14U == 1 ? 1 : 2) * pixels + pixel;
    return (static_cast<float>(word & 0x3fffU) - subtract[at]) / divide[at];
  }
};

/// One pass over a frame: it loads or unpacks each element as a float32, applies the operations and
/// the calibration, and stores the result.
struct PixelMap {
  static constexpr std::uint32_t kMaxOperations = 12;

  Element from;
  Packing packing;
  Element to;
  /// The number of elements in a frame, once it is unpacked.
  std::uint32_t elements = 0;
  /// The map only converts between integer types, and must not round through float32.
  bool integers_only = false;
  Calibration calibration;
  /// The number of operations that come before the calibration.
  std::uint32_t leading = 0;
  std::uint32_t count = 0;
  std::array<Operation, kMaxOperations> operations{};

  /// The sizes of a frame before and after the pass.
  [[nodiscard]] std::size_t from_bytes() const {
    return elements * (packing.bits != 0 ? packing.stride() : 8 * size_of(from.dtype)) / 8;
  }
  [[nodiscard]] std::size_t to_bytes() const { return elements * size_of(to.dtype); }

  void add(const Operation& operation) { operations.at(count++) = operation; }
  /// Appends the work of the next map, and returns true, if one pass can give the same bits as two.
  /// For that, it adds the rounding that storing the intermediate frame would have done.
  bool absorb(const PixelMap& next);
};

namespace cpu {
void map(const PixelMap& map, const Frames& frames);
}
namespace cuda {
void map(const PixelMap& map, const Frames& frames, CUstream_st* stream);
}

}  // namespace headrace
