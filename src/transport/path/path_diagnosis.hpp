#pragma once

#include "transport/wire/protocol.hpp"

namespace headrace {

struct PathEnds {
  const protocol::Capabilities& relay;
  const protocol::Capabilities& consumer;
  bool one_machine;
  MemoryKind relay_memory;
  MemoryKind consumer_memory;
};

/// Adds why the path is slower than these ends could have it, if it is, and the cure. It also takes
/// back a claim of zero-copy for which the probe is no proof.
void diagnose_path(protocol::Path& path, const PathEnds& ends);

}  // namespace headrace
