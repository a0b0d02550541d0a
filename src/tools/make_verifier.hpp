#pragma once

#include "pattern/verifier.hpp"
#include "stages/scale_offset/scale_offset.hpp"

namespace headrace {

/// A verifier for the test pattern and the stages that a relay announces. Throws InputError if the
/// stream cannot be verified.
inline Verifier make_verifier(const StreamInfo& stream, MemoryKind memory) {
  const Pattern pattern = announced_pattern(stream);
  return {pattern, announced_transform(stream, pattern.big_endian), stream.frame_bytes(), memory};
}

}  // namespace headrace
