#pragma once

#include <string>
#include <string_view>

#include "discovery/host_port.hpp"

namespace headrace {

/// `etcd://HOST:PORT/NAME`: an etcd server, and the name under which relays announce themselves.
struct EtcdUrl {
  static bool has_scheme(std::string_view text);
  /// Throws InputError.
  static EtcdUrl parse(std::string_view text);

  [[nodiscard]] std::string text() const;
  /// A relay's key is this prefix and its address. A name has no slash, so no prefix begins with
  /// another.
  [[nodiscard]] std::string key_prefix() const { return "/headrace/" + name + "/"; }

  HostPort server;
  std::string name;
};

}  // namespace headrace
