#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "transport/wire/protocol.hpp"

namespace headrace {

inline constexpr std::string_view kOldProtocol = "old protocols";

/// Parses the path from UCX's description of a request that has been sent.
protocol::Path path_from_probe(std::string_view probe);
protocol::Path path_in_place(MemoryKind pool);
/// The path to a consumer that copies from its mapping of the pool.
protocol::Path path_from_pool(MemoryKind pool, MemoryKind consumer);
/// Whether the consumer reads the pool in place or copies from it, so that UCX moves no frame.
bool maps_pool(const protocol::Path& path);
/// Whether an end's UCX settings allow it to share a pool of this kind. UCX itself enforces that
/// for host memory, but device memory is mapped without it.
bool may_share(MemoryKind pool, const protocol::Capabilities& end);

PathInfo info_of(const protocol::Path& path);

/// Returns text such as "rc_mlx5/mlx5_0:1 50% + rc_mlx5/mlx5_1:1 50%".
std::string describe(const std::vector<Rail>& rails);
/// Returns text such as "over shm, in place", for the line that reports a connection. If frames are
/// not read in place, it says why.
std::string describe(const protocol::Path& path);
/// Returns why the path does not meet the requirement, if it does not.
std::optional<std::string> shortfall(const protocol::Path& path, Require require);
Require parse_require(std::string_view text);

}  // namespace headrace
