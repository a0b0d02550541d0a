#pragma once

#include <cstdint>

#include "presets/sample.hpp"

namespace headrace::inspect {

struct PayloadBounds {
  std::uint32_t header = 0;
  std::uint32_t trailer = 0;
  /// The steps of an offset give the payload's size.
  bool from_offsets = false;
};

/// Whether a field that rises by `step` could be the byte offset of payloads in packets of `size`.
bool may_be_offset(std::uint64_t step, std::uint32_t size, std::uint32_t min_header);

/// Where the bytes stop behaving as a header's do, in packets of one size. The header has at least
/// `min_header` bytes. `step` is that of the position's field, which may be a byte offset.
PayloadBounds find_payload_bounds(const Samples& samples, std::uint32_t min_header,
                                  std::uint64_t step);

}  // namespace headrace::inspect
