#include "core/fail.hpp"
#include "core/units.hpp"
#include "machine/network.hpp"
#include "relay/plan.hpp"
#include "source/ethernet/packet_socket.hpp"
#include "tools/doctor/findings.hpp"
#include "transport/ucx/capabilities.hpp"

namespace headrace::doctor {
namespace {

/// Binds it for a moment, without listening.
void check_address(const char* key, const Address& address, int type, Findings& findings) {
  const FileDescriptor probe(socket(address.family(), type | SOCK_CLOEXEC, 0));
  if (type == SOCK_STREAM || address.is_multicast()) set_option(probe, SOL_SOCKET, SO_REUSEADDR, 1);
  const int error = bind(probe.get(), address.data(), address.size()) == 0 ? 0 : errno;
  const std::string name = fmt::format("{} {}", key, address.text());
  if (error == 0) {
    findings.push_back({"pipeline-address", Level::ok, name + " is free"});
  } else if (error == EADDRINUSE) {
    findings.push_back({"pipeline-address", Level::warning,
                        name + " is in use, perhaps by this very relay",
                        fmt::format("ss -tulpn 'sport = {}'", address.port())});
  } else {
    findings.push_back({"pipeline-address", Level::error,
                        fmt::format("{} cannot be bound here: {}", name, errno_text(error)),
                        "ip -brief address  # choose one of these"});
  }
}

/// `headers` are the bytes between Ethernet's header and a datagram.
void check_mtu(const Config& config, const std::string& interface, unsigned mtu,
               std::size_t headers, Findings& findings) {
  if (mtu == 0 || !config.pattern) return;
  const HeaderWriter& writer = config.pattern->writer();
  const std::size_t packet = writer.packet_bytes(writer.pieces().front()) + headers;
  if (packet <= mtu) return;
  findings.push_back(
      {"pipeline-mtu", Level::warning,
       fmt::format("Packets of {} bytes, as `headrace send` makes for this "
                   "layout, exceed the MTU of {} on {}",
                   packet, mtu, interface),
       fmt::format("sudo ip link set {} mtu {}", interface, std::max<std::size_t>(packet, 9000))});
}

void check_source(const Config& config, const EthernetSource& ethernet, Findings& findings) {
  const Link link(ethernet.interface);
  check_mtu(config, link.name, link.mtu, ethernet.filter.ether_type ? 0 : 28, findings);
  try {
    make_packet_socket();
    findings.push_back({"pipeline-raw", Level::ok, "It may read raw frames from " + link.name});
  } catch (const InputError&) {
    findings.push_back({"pipeline-raw", Level::error, "An ethernet source needs CAP_NET_RAW",
                        how_to_grant_raw_access()});
  }
}

void check_source(const Config& config, const UdpSource& udp, Findings& findings) {
  for (const Address& address : udp.listen) {
    check_address("source.listen", address, SOCK_DGRAM, findings);
    const std::string interface =
        address.is_multicast() ? udp.options.interface : interface_with(address);
    if (interface.empty() && address.as_destination().is_loopback()) {
      findings.push_back({"pipeline-mtu", Level::warning,
                          fmt::format("source.listen {} names no interface, so its MTU is not "
                                      "checked, and threads are not placed near it",
                                      address.text()),
                          "ip -brief address  # listen on the one that faces the instrument"});
    }
    check_mtu(config, interface, interface.empty() ? 0 : mtu_of(interface),
              address.is_v6() ? 48 : 28, findings);
  }
}

void check_output(const Machine& machine, const Config& config, const Address& listen,
                  const Plan& plan, Findings& findings) {
  check_address("output.listen", listen, SOCK_STREAM, findings);
  if (!listen.is_loopback() && config.token.empty()) {
    findings.push_back(
        {"pipeline-token", Level::warning,
         fmt::format("Anyone who can reach {} can read the stream", listen.text()),
         "[ -s token ] || openssl rand -hex 32 > token  # and set output.token_file: token"});
  }
  if (!machine.ucx) return;
  const protocol::Capabilities ucx =
      config.devices.empty() ? *machine.ucx : own_capabilities(config.devices);
  if (plan.pool_memory == MemoryKind::device && !ucx.cuda) {
    findings.push_back({"pipeline-memory", Level::error,
                        "The pool is device memory, which this UCX cannot move",
                        "headrace run --set output.memory=pinned ..."});
  }
  const std::size_t ports = listen.is_loopback() ? 0 : devices_of(ucx, "rdma").size();
  if (config.require == Require::rdma && ports == 0) {
    findings.push_back(
        {"pipeline-require", Level::error,
         fmt::format("output.require is rdma, but UCX has no RDMA port for {}, so every consumer "
                     "would be refused",
                     listen.text()),
         "headrace run --set output.require=null ...  # or see rdma-port and ucx-verbs"});
  }
  if (config.rails > std::max<std::size_t>(ports, 1)) {
    findings.push_back(
        {"pipeline-rails", Level::warning,
         fmt::format("output.rails is {}, but UCX has {} RDMA ports", config.rails, ports),
         "rdma link show"});
  }
}

}  // namespace

void check_pipeline(const Machine& machine, const Config& config, Findings& findings) try {
  if (const auto* udp = std::get_if<UdpSource>(&config.source))
    check_source(config, *udp, findings);
  if (const auto* ethernet = std::get_if<EthernetSource>(&config.source))
    check_source(config, *ethernet, findings);
  const Plan plan(config);
  findings.push_back(
      {"pipeline-memory", Level::ok,
       fmt::format("A pool of {} of {} memory and {} of rings fit", format_size(plan.pool_bytes),
                   name_of(plan.pool_memory), format_size(plan.rules.ports * plan.ring_bytes))});
  const CpuAffinity& affinity = plan.affinity;
  if (affinity.warning.empty()) {
    findings.push_back({"pipeline-placement", Level::ok,
                        fmt::format("It would run on cores {} ({})", format_cores(affinity.cores),
                                    affinity.reason)});
  } else {
    findings.push_back({"pipeline-placement", Level::warning, affinity.warning,
                        "lstopo  # shows which devices share a socket"});
  }
  if (config.listen) check_output(machine, config, *config.listen, plan, findings);
} catch (const Error& error) {
  findings.push_back(
      {"pipeline", Level::error, error.what(),
       fmt::format("headrace run --check '{}'  # after that change", config.file.string())});
}

}  // namespace headrace::doctor
