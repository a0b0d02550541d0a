#pragma once

#include <net/if.h>
#include <sys/ioctl.h>

#include <optional>
#include <string>

#include "core/file_descriptor.hpp"

namespace headrace {

/// Makes a request of netdevice(7) through any socket. Those of ethtool and for timestamps put
/// their answer in `data`. If the kernel refuses, the result is empty and errno is set.
inline std::optional<ifreq> ask_interface(const FileDescriptor& socket, const std::string& name,
                                          unsigned long what, void* data = nullptr) {
  ifreq request{};
  name.copy(request.ifr_name, sizeof request.ifr_name - 1);
  request.ifr_data = static_cast<char*>(data);
  return ioctl(socket.get(), what, &request) == 0 ? std::optional(request) : std::nullopt;
}

}  // namespace headrace
