// What one end's UCX can do, which tells why a path was chosen.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "transport/protocol.hpp"

namespace headrace {

namespace ucx {
class Context;
}

protocol::Traits traits_of(const ucx::Context& context);

/// "shm", "cuda_ipc", "rdma" or "tcp" for a UCX transport such as rc_mlx5; otherwise empty.
std::string_view family_of(std::string_view ucx_transport);
/// The devices that its UCX has for such transports, each once.
std::vector<std::string> devices_of(const protocol::Traits& traits, std::string_view family);
/// Such as `UCX_TLS=tcp`, for the first of these names that is set; otherwise empty.
std::string variable_of(const protocol::Traits& traits,
                        std::initializer_list<std::string_view> names);
bool is_at_least(const protocol::Traits& traits, unsigned minor_version);

}  // namespace headrace
