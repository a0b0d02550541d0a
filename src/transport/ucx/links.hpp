// What UCX needs of this machine's network interfaces, and what to say when they do not meet it.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "core/address.hpp"

namespace headrace::ucx {

/// Describes the interfaces and RDMA ports that work now. Two results differ if any has come, has
/// gone or has changed its address in between.
std::vector<std::string> working_links();

/// Returns the address that stands for `address` in a UCX connection. UCX takes only an address
/// that an interface has, whereas the kernel serves all of 127.0.0.0/8 through 127.0.0.1's.
Address on_an_interface(const Address& address);

/// Returns the TCP segment size that this process proposes at an address, or 0 for UCX's default.
std::uint32_t tcp_segment_bytes(const Address& address);

/// Throws Error, with the cause and the fix, if a context with these resources cannot take a
/// connection at this local address.
void require_served(const std::vector<std::string>& resources, const Address& local);

/// Returns a clause, starting with a semicolon, that names the interfaces whose routes UCX may not
/// know, because some call of `working_links` missed them. It is empty if there are none.
std::string unknown_routes_hint();

/// If this is a further IPv4 address of one of this machine's interfaces, returns that interface's
/// first, which is the only one that UCX's TCP uses.
std::optional<std::string> first_address_instead_of(const Address& address);

}  // namespace headrace::ucx
