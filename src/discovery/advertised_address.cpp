#include "discovery/advertised_address.hpp"

#include <algorithm>
#include <array>
#include <fstream>
#include <sstream>

#include "core/fail.hpp"
#include "machine/interfaces.hpp"
#include "machine/network.hpp"
#include "transport/ucx/ucx.hpp"

namespace headrace {
namespace {

bool is_any_interface(const Address& address) {
  return !address.as_destination().same_host(address);
}

bool has_default_route(const std::string& interface, bool v6) {
  std::ifstream table(v6 ? "/proc/thread-self/net/ipv6_route" : "/proc/thread-self/net/route");
  for (std::string line; std::getline(table, line);) {
    std::array<std::string, 10> column;
    std::istringstream row(line);
    for (std::string& word : column) row >> word;
    // A default route has a prefix length, or a mask, of zero.
    if (v6 ? column[9] == interface && column[1] == "00"
           : column[0] == interface && column[7] == "00000000") {
      return true;
    }
  }
  return false;
}

/// Lists the interfaces that the context uses for TCP, and those of its RoCE ports.
std::vector<std::string> interfaces_of(const ucx::Context& context) {
  const std::vector<RdmaPort> ports = rdma_ports();
  std::vector<std::string> interfaces;
  for (const std::string& resource : context.resources()) {
    const std::string device = resource.substr(resource.find('/') + 1);
    const auto port = std::ranges::find(ports, device, &RdmaPort::name);
    interfaces.push_back(port != ports.end() ? port->interface : device);
  }
  return interfaces;
}

Address reachable_address(const Address& listening, const ucx::Context& context) {
  if (!is_any_interface(listening)) return listening;
  const std::vector<std::string> used = interfaces_of(context);
  Address best = listening.as_destination();
  std::array<bool, 3> best_rank{};
  for (const InterfaceAddress& interface : interface_addresses()) {
    const Address address = Address::parse_host(interface.host).with_port(listening.port());
    if (!interface.running || address.family() != listening.family()) continue;
    const std::array rank{std::ranges::count(used, interface.name) > 0, !address.is_loopback(),
                          has_default_route(interface.name, address.is_v6())};
    // A tie keeps the earlier address, since UCX uses only an interface's first.
    if (rank <= best_rank) continue;
    best = address;
    best_rank = rank;
  }
  return best;
}

}  // namespace

HostPort parse_advertised(std::string_view text) {
  const bool has_port = text.find(':') != std::string_view::npos && !text.ends_with(']');
  HostPort address = HostPort::parse(std::string(text) + (has_port ? "" : ":0"));
  if (address.numeric && is_any_interface(*address.numeric))
    reject("no consumer can connect to {}; give the host that they should use", address.host);
  return address;
}

HostPort advertised_address(const Address& listening, const ucx::Context& context,
                            const std::optional<HostPort>& chosen) {
  if (!chosen) return HostPort::parse(reachable_address(listening, context).text());
  HostPort address = *chosen;
  if (address.port == 0) address.port = listening.port();
  if (address.numeric) address.numeric = address.numeric->with_port(address.port);
  return address;
}

}  // namespace headrace
