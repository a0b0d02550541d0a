#pragma once

#include <string_view>

#include "transport/wire/protocol.hpp"

namespace headrace {

struct PathEnds {
  const protocol::Capabilities& relay;
  const protocol::Capabilities& consumer;
  bool one_machine;
  MemoryKind relay_memory;
  MemoryKind consumer_memory;
  /// Why the consumer has turned down a CopyOffer, if it has.
  std::string_view why_unmapped{};
};

/// Sets the path's diagnosis, with a cause and a fix, if these two ends could have a faster path.
/// It also corrects `movement` where UCX reports zero-copy but the consumer has to stage.
void diagnose_path(protocol::Path& path, const PathEnds& ends);

}  // namespace headrace
