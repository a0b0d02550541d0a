#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "transport/wire/protocol.hpp"

namespace headrace {

inline constexpr std::string_view kOldProtocol = "old protocols";

/// Reads the path out of UCX's description of a request that was really sent.
protocol::Path path_from_probe(std::string_view probe);
protocol::Path path_in_place(MemoryKind pool);

PathInfo info_of(const protocol::Path& path);

/// Such as "rc_mlx5/mlx5_0:1 50% + rc_mlx5/mlx5_1:1 50%".
std::string describe(const std::vector<Rail>& rails);
/// Such as "over shm, in place", for the line that tells of a connection.
std::string describe(const protocol::Path& path);
/// Why the path falls short of what is required, if it does.
std::optional<std::string> shortfall(const protocol::Path& path, Require require);
Require parse_require(std::string_view text);

}  // namespace headrace
