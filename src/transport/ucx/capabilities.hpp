// Finds out what one end's UCX can do. Both ends' capabilities explain why a path was chosen.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "transport/wire/protocol.hpp"

namespace headrace {

namespace ucx {
class Context;
}

protocol::Capabilities capabilities_of(const ucx::Context& context);

/// Returns "shm", "cuda_ipc", "rdma" or "tcp" for a UCX transport such as rc_mlx5, and an empty
/// string for any other transport.
std::string_view family_of(std::string_view ucx_transport);
/// Lists the devices that UCX has for one family of transports, without duplicates.
std::vector<std::string> devices_of(const protocol::Capabilities& capabilities,
                                    std::string_view family);
/// Whether UCX has a transport whose name starts with `prefix`, such as "rc_" or "srd".
bool has_transport(const protocol::Capabilities& capabilities, std::string_view prefix);
/// Whether UCX's only RDMA devices are EFAs, over which it cannot read or write remote memory while
/// it handles failures.
bool has_only_efa(const protocol::Capabilities& capabilities);
bool is_at_least(const protocol::Capabilities& capabilities, unsigned minor_version);

struct Obstacle {
  std::string cause;
  std::string fix;  ///< A shell command.
};

/// Explains why UCX cannot connect at all, if that is so. UCX reaches a listener only by TCP or
/// RDMA, even within one machine.
std::optional<Obstacle> why_unreachable(const protocol::Capabilities& capabilities);
/// Throws InputError if `why_unreachable` finds an obstacle.
void require_reachable(const ucx::Context& context);

}  // namespace headrace
