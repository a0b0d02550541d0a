#pragma once

#include <cstddef>
#include <memory>

#include "core/liveness_socket.hpp"
#include "transport/ucx/channel.hpp"

namespace headrace {

/// Maps a relay's pool into this process as `wanted` memory, for as long as the result lives, also
/// after the channel or the relay has gone. `liveness` stays lit until then. Throws Error with the
/// reason if it cannot.
std::shared_ptr<std::byte> map_pool(Channel& channel, const protocol::PoolKey& key,
                                    MemoryKind wanted,
                                    std::shared_ptr<const LivenessSocket> liveness);

}  // namespace headrace
