// The addresses of this machine's network interfaces, which can change while a process runs.
#pragma once

#include <string>
#include <vector>

#include "core/address.hpp"

namespace headrace {

struct InterfaceAddress {
  std::string name;    ///< The interface, or an alias of it such as eth0:1.
  unsigned index = 0;  ///< An interface that is deleted and made again has a new one.
  std::string host;
  std::string subnet;    ///< Such as 192.0.2.0/24.
  bool running = false;  ///< The interface is up and has a carrier.

  bool operator==(const InterfaceAddress&) const = default;
};

/// Lists every address that is not link-local. The list is empty if the kernel cannot be asked.
std::vector<InterfaceAddress> interface_addresses();

}  // namespace headrace
