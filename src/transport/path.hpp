#pragma once

#include <string_view>

#include "transport/protocol.hpp"

namespace headrace {

/// Reads the path out of UCX's description of a request that was really sent.
protocol::Path path_from_probe(std::string_view description);

}  // namespace headrace
