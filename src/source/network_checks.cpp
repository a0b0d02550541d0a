#include "source/network_checks.hpp"

#include "core/fail.hpp"
#include "source/udp/udp_socket.hpp"

namespace headrace::doctor {

void check_address(const char* key, const Address& address, int type, Findings& findings) {
  const FileDescriptor probe(socket(address.family(), type | SOCK_CLOEXEC, 0));
  if (type == SOCK_STREAM || address.is_multicast()) set_option(probe, SOL_SOCKET, SO_REUSEADDR, 1);
  const int error = bind(probe.get(), address.data(), address.size()) == 0 ? 0 : errno;
  const std::string name = fmt::format("{} {}", key, address.text());
  if (error == 0) {
    findings.push_back({"pipeline-address", Level::ok, name + " is free"});
  } else if (error == EADDRINUSE) {
    findings.push_back({"pipeline-address", Level::warning,
                        name + " is in use, perhaps by a relay that runs this pipeline",
                        fmt::format("ss -tulpn 'sport = {}'", address.port())});
  } else {
    findings.push_back({"pipeline-address", Level::error,
                        fmt::format("{} cannot be bound here: {}", name, errno_text(error)),
                        "ip -brief address  # choose one of these"});
  }
}

void check_mtu(const PatternPackets* pattern, const std::string& interface, unsigned mtu,
               std::size_t headers, Findings& findings) {
  if (mtu == 0 || pattern == nullptr) return;
  const HeaderWriter& writer = pattern->writer();
  const std::size_t packet = writer.packet_bytes(writer.pieces().front()) + headers;
  if (packet <= mtu) return;
  findings.push_back(
      {"pipeline-mtu", Level::warning,
       fmt::format("Packets of {} bytes, as `headrace send` makes for this "
                   "layout, exceed the MTU of {} on {}",
                   packet, mtu, interface),
       fmt::format("sudo ip link set {} mtu {}", interface, std::max<std::size_t>(packet, 9000))});
}

}  // namespace headrace::doctor
