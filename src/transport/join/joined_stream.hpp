#pragma once

#include <cstddef>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "core/stream_origin.hpp"
#include "headrace/types.hpp"

namespace headrace {

inline constexpr std::size_t kMaxJoinedRelays = 64;

/// What one relay has announced.
struct RelayStream {
  std::string name;  ///< What errors call the relay, such as its address.
  StreamInfo stream;
  std::optional<StreamOrigin> origin;  ///< A relay of release 0.1 gives none.
};

struct JoinedStream {
  StreamInfo stream;
  StreamOrigin origin;
};

/// Describes the frames `[relays, *shape]` that a join makes. `count` is the number of relays, if
/// only some of them have announced their streams so far. Throws InputError, which names the relays
/// whose streams cannot be joined.
JoinedStream joined_stream(std::span<const RelayStream> relays, std::size_t count = 0);

/// Returns the element with which a lost part is filled: the same that the relays write in place of
/// lost packets.
std::vector<std::byte> blank_element(const StreamInfo& stream);

}  // namespace headrace
