// What one end's UCX can do, which tells why a path was chosen.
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

/// "shm", "cuda_ipc", "rdma" or "tcp" for a UCX transport such as rc_mlx5; otherwise empty.
std::string_view family_of(std::string_view ucx_transport);
/// The devices that its UCX has for such transports, each once.
std::vector<std::string> devices_of(const protocol::Capabilities& capabilities,
                                    std::string_view family);
bool is_at_least(const protocol::Capabilities& capabilities, unsigned minor_version);

struct Obstacle {
  std::string cause;
  std::string fix;  ///< A shell command.
};

/// UCX connects to a listener only by TCP or RDMA, even within one machine.
std::optional<Obstacle> why_unreachable(const protocol::Capabilities& capabilities);
/// Throws InputError for that.
void require_reachable(const ucx::Context& context);

}  // namespace headrace
