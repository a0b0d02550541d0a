// This machine's network interfaces and RDMA ports, as the kernel shows them.
#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "core/address.hpp"

namespace headrace {

struct RdmaPort {
  std::string device;  ///< Such as mlx5_0.
  std::string name;    ///< As UCX writes it, such as mlx5_0:1.
  bool active = false;
  bool ethernet = false;
  std::string rate;
  /// For an Ethernet port: its interface, and its RoCEv2 GIDs that are not link-local.
  std::string interface;
  std::vector<std::string> gids;
};

std::vector<RdmaPort> rdma_ports();
/// Whether a port, named as UCX writes it, belongs to an AWS Elastic Fabric Adapter.
bool is_efa(const std::string& port);

/// The interface that has this address; empty if none has.
std::string interface_with(const Address& address);
/// Returns 0 if there is no such interface.
unsigned mtu_of(const std::string& interface);

/// The first line of a file in /sys or /proc; empty if it cannot be read.
std::string first_line(const std::filesystem::path& file);
/// A folder's entries in sorted order; empty if it cannot be read.
std::vector<std::filesystem::path> entries_of(const std::filesystem::path& folder);

}  // namespace headrace
