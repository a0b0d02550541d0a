// Recognises payloads that are a test pattern or blank. Their bytes are as steady as a header's, so
// steadiness cannot show where they start.
#pragma once

#include <optional>

#include "presets/sample.hpp"

namespace headrace::inspect {

/// A run of words that each differ from the one before by the same amount, which may be 0.
struct Ramp {
  std::uint32_t start = 0;
  std::uint32_t word_bytes = 1;
  /// The bytes that follow it in the datagram. It is unset if they are more than a sample keeps.
  std::optional<std::uint32_t> trailer;
  bool zeros = false;
};

/// Finds a ramp that fills the payloads of most samples of the greatest size.
std::optional<Ramp> find_ramp(const Samples& samples);

}  // namespace headrace::inspect
