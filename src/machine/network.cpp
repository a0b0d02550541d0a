#include "machine/network.hpp"

#include <fmt/format.h>
#include <ifaddrs.h>

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <fstream>

#include "core/at_exit.hpp"

namespace headrace {
namespace {

namespace fs = std::filesystem;

void read_gids(const fs::path& folder, RdmaPort& port) {
  for (const fs::path& entry : entries_of(folder / "gids")) {
    const fs::path index = entry.filename();
    // An unused entry's attributes cannot be read.
    if (first_line(folder / "gid_attrs/types" / index) != "RoCE v2") continue;
    if (port.interface.empty()) port.interface = first_line(folder / "gid_attrs/ndevs" / index);
    if (const std::string gid = first_line(entry); !gid.starts_with("fe80")) {
      port.gids.push_back(fmt::format("{}={}", index.string(), Address::parse_host(gid).host()));
    }
  }
}

}  // namespace

std::string first_line(const fs::path& file) {
  std::ifstream stream(file);
  std::string line;
  std::getline(stream, line);
  return line;
}

std::vector<fs::path> entries_of(const fs::path& folder) {
  std::vector<fs::path> entries;
  std::error_code error;
  for (fs::directory_iterator entry(folder, error), end; !error && entry != end;
       entry.increment(error)) {
    entries.push_back(entry->path());
  }
  std::ranges::sort(entries);
  return entries;
}

std::vector<RdmaPort> rdma_ports() {
  std::vector<RdmaPort> ports;
  for (const fs::path& device : entries_of("/sys/class/infiniband")) {
    for (const fs::path& folder : entries_of(device / "ports")) {
      const std::string name = device.filename();
      RdmaPort port{name, name + ":" + folder.filename().string(),
                    first_line(folder / "state").ends_with("ACTIVE"),
                    first_line(folder / "link_layer") == "Ethernet", first_line(folder / "rate")};
      if (port.ethernet) read_gids(folder, port);
      ports.push_back(std::move(port));
    }
  }
  return ports;
}

bool is_efa(const std::string& port) {
  const fs::path device = fs::path("/sys/class/infiniband") / port.substr(0, port.rfind(':'));
  std::error_code ignored;
  return fs::read_symlink(device / "device/driver", ignored).filename() == "efa";
}

std::string interface_with(const Address& address) {
  if (address.is_loopback()) return "lo";
  ifaddrs* all = nullptr;
  if (getifaddrs(&all) != 0) return {};
  const AtExit release([&] { freeifaddrs(all); });
  for (const ifaddrs* entry = all; entry != nullptr; entry = entry->ifa_next) {
    if (entry->ifa_addr == nullptr || entry->ifa_addr->sa_family != address.family()) continue;
    sockaddr_storage storage{};
    std::memcpy(&storage, entry->ifa_addr, address.size());
    if (Address(storage).same_host(address)) return entry->ifa_name;
  }
  return {};
}

unsigned mtu_of(const std::string& interface) {
  const std::string text = first_line(fs::path("/sys/class/net") / interface / "mtu");
  return static_cast<unsigned>(std::strtoul(text.c_str(), nullptr, 10));
}

}  // namespace headrace
