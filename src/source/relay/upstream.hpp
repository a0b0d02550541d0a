#pragma once

#include <optional>
#include <string>
#include <vector>

#include "core/stream_origin.hpp"
#include "discovery/give_up.hpp"
#include "discovery/host_port.hpp"
#include "headrace/types.hpp"

namespace headrace {

/// What a relay or a publisher says of its stream.
struct Upstream {
  StreamInfo stream;
  std::optional<StreamOrigin> origin;
};

/// Asks each relay for its stream, without becoming its consumer, so that one which waits for
/// consumers does not start. It keeps trying until one has answered, and then only briefly, so the
/// others may have no entry.
///
/// Throws InputError if a relay refuses, or if none has answered after `timeout`. Throws Stopped
/// once `stopped` returns true.
std::vector<std::optional<Upstream>> ask_upstream(const std::vector<HostPort>& relays,
                                                  const std::string& token, Duration timeout,
                                                  const GiveUp& stopped);

}  // namespace headrace
