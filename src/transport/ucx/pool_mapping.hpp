#pragma once

#include <cstddef>
#include <memory>

#include "core/liveness_socket.hpp"
#include "transport/ucx/channel.hpp"

namespace headrace {

inline constexpr const char* kRelayIsRemote =
    "the relay is on another machine or network namespace";

/// Maps a relay's pool into this process as `wanted` memory. The mapping lasts as long as the
/// result, even after the channel or the relay has gone. It keeps `liveness` open for that long,
/// which tells the relay that this process may still read. Throws Error with the reason if the pool
/// cannot be mapped.
std::shared_ptr<std::byte> map_pool(Channel& channel, const protocol::PoolKey& key,
                                    MemoryKind wanted,
                                    std::shared_ptr<const LivenessSocket> liveness);
/// Like `map_pool`, but only for copying from the pool into `wanted` memory, which may be of any
/// kind. To copy device memory into host memory, it makes the pool's GPU current on this thread.
/// The relay keeps nothing in quarantine for such a mapping.
std::shared_ptr<std::byte> map_pool_to_copy(Channel& channel, const protocol::PoolKey& key,
                                            MemoryKind wanted);

}  // namespace headrace
