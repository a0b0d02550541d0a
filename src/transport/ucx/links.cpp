#include "transport/ucx/links.hpp"

#include <fmt/ranges.h>

#include <algorithm>
#include <optional>
#include <set>

#include "core/fail.hpp"
#include "core/guarded.hpp"
#include "machine/interfaces.hpp"
#include "machine/network.hpp"
#include "transport/ucx/capabilities.hpp"
#include "transport/ucx/environment.hpp"
#include "transport/ucx/ucx.hpp"

namespace headrace::ucx {
namespace {

std::vector<InterfaceAddress> running_interfaces() {
  std::vector<InterfaceAddress> addresses = interface_addresses();
  std::erase_if(addresses, [](const InterfaceAddress& address) { return !address.running; });
  return addresses;
}

/// Returns those of `running` that were also running at every earlier call.
std::vector<InterfaceAddress> keep_steady(const std::vector<InterfaceAddress>& running) {
  // It is never destroyed, since a subscriber's thread may still run while the process exits.
  static auto* const seen = new Guarded<std::optional<std::vector<InterfaceAddress>>>();
  return seen->with([&](std::optional<std::vector<InterfaceAddress>>& steady) {
    if (!steady) steady = running;
    std::erase_if(*steady, [&](const InterfaceAddress& address) {
      return std::ranges::count(running, address) == 0;
    });
    return *steady;
  });
}

std::string why_unused(const InterfaceAddress& interface) {
  if (!interface.running) return "it is down or has no carrier";
  if (interface.name.find(':') != std::string::npos)
    return "it is an alias; use the interface's own address";
  if (!entries_of("/sys/class/net/" + interface.name + "/bridge").empty())
    return "it is a bridge; give the relay UCX_TCP_BRIDGE_ENABLE=y";
  const auto variable = find_variable(own_variables(), {"UCX_NET_DEVICES"});
  return "add it to " + (variable ? describe(*variable) : "output.devices");
}

}  // namespace

std::vector<std::string> working_links() {
  const std::vector<InterfaceAddress> running = running_interfaces();
  if (!running.empty()) keep_steady(running);
  std::vector<std::string> links;
  links.reserve(running.size());
  for (const InterfaceAddress& address : running)
    links.push_back(fmt::format("{} {} {}", address.name, address.index, address.host));
  for (const RdmaPort& port : rdma_ports()) {
    if (port.active) links.push_back(port.name);
  }
  return links;
}

Address on_an_interface(const Address& address) {
  if (address.is_v6() || !address.is_loopback() ||
      std::ranges::count(interface_addresses(), address.host(), &InterfaceAddress::host) > 0) {
    return address;
  }
  return Address::parse_host("127.0.0.1").with_port(address.port());
}

std::uint32_t tcp_segment_bytes(const Address& address) {
  return Network::of(address).segment_bytes;
}

std::optional<std::string> first_address_instead_of(const Address& address) {
  std::vector<InterfaceAddress> addresses = interface_addresses();
  std::erase_if(addresses, [](const InterfaceAddress& one) {
    return one.host.find(':') != std::string::npos;
  });
  const auto own = std::ranges::find(addresses, address.host(), &InterfaceAddress::host);
  if (own == addresses.end()) return std::nullopt;
  const auto first = std::ranges::find(addresses, own->name, &InterfaceAddress::name);
  return first == own ? std::nullopt : std::optional(first->host);
}

void require_served(const std::vector<std::string>& resources, const Address& local) {
  const protocol::Capabilities capabilities{.resources = resources};
  // With RDMA, UCX may connect through a port whose interface it does not use for TCP.
  if (!devices_of(capabilities, "rdma").empty()) return;
  const std::vector<InterfaceAddress> addresses = interface_addresses();
  const auto interface =
      std::ranges::find(addresses, on_an_interface(local).host(), &InterfaceAddress::host);
  const std::vector<std::string> used = devices_of(capabilities, "tcp");
  if (interface == addresses.end() || std::ranges::count(used, interface->name) > 0) return;
  fail("the relay's UCX does not use {}, which has the address {}: {}", interface->name,
       local.host(), why_unused(*interface));
}

std::string unknown_routes_hint() {
  const std::vector<InterfaceAddress> running = running_interfaces();
  if (running.empty()) return {};
  const std::vector<InterfaceAddress> steady = keep_steady(running);
  std::set<std::string> names;
  for (const InterfaceAddress& address : running) {
    if (std::ranges::count(steady, address) == 0) names.insert(address.name);
  }
  if (names.empty()) return {};
  return fmt::format(
      "; {} came up after this process started, and UCX 1.20 and later read the routes only once, "
      "so restart this process if the connection needs it",
      fmt::join(names, ", "));
}

}  // namespace headrace::ucx
