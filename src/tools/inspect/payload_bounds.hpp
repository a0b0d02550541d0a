#pragma once

#include <cstdint>
#include <string>

#include "presets/sample.hpp"

namespace headrace::inspect {

struct PayloadBounds {
  std::uint32_t header = 0;
  std::uint32_t trailer = 0;
  /// Whether the payload's size was derived from the step of a byte offset.
  bool from_offsets = false;
  /// Why the capture does not settle the bounds, as a clause. It is empty if it does.
  std::string doubt;
};

/// Says for each of the first bytes that all samples have, up to `limit`, whether it ever changes.
std::vector<bool> changing_bytes(const Samples& samples, std::size_t limit);

/// Whether a field that rises by `step` could be the byte offset of payloads in packets of `size`.
bool may_be_offset(std::uint64_t step, std::uint32_t size, std::uint32_t min_header);

/// Estimates the lengths of the header and the trailer, from how each byte changes between packets.
/// All samples must have the same size. The header has at least `min_header` bytes. `step` is the
/// step of the position field, which gives the payload's size if that field is a byte offset.
PayloadBounds find_payload_bounds(const Samples& samples, std::uint32_t min_header,
                                  std::uint64_t step);

}  // namespace headrace::inspect
