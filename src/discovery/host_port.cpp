#include "discovery/host_port.hpp"

#include <netdb.h>

#include <charconv>

#include "core/fail.hpp"
#include "core/names.hpp"

namespace headrace {
namespace {

constexpr std::size_t kLongestHost = 253;
constexpr std::size_t kLongestLabel = 63;

bool is_ip_address(const std::string& host) {
  addrinfo hints{};
  hints.ai_flags = AI_NUMERICHOST;
  addrinfo* found = nullptr;
  if (host.find('\0') != std::string::npos ||
      getaddrinfo(host.c_str(), nullptr, &hints, &found) != 0) {
    return false;
  }
  freeaddrinfo(found);
  return true;
}

/// DNS host names have no underscores, but those of Compose's services may.
bool is_host_name(std::string_view host) {
  if (host.ends_with('.')) host.remove_suffix(1);
  // Digits and dots alone are a mistyped IP address, which is not worth waiting for.
  if (host.size() > kLongestHost || host.find_first_not_of("0123456789.") == std::string::npos ||
      host.find_first_not_of("abcdefghijklmnopqrstuvwxyz0123456789.-_") != std::string::npos) {
    return false;
  }
  for (std::size_t start = 0; start <= host.size();) {
    const std::size_t end = std::min(host.find('.', start), host.size());
    if (end == start || end - start > kLongestLabel) return false;
    start = end + 1;
  }
  return true;
}

}  // namespace

HostPort HostPort::parse(std::string_view text) {
  const std::size_t colon = text.rfind(':');
  const char* const end = text.data() + text.size();
  HostPort parsed;
  const auto [rest, error] = std::from_chars(text.data() + (colon + 1), end, parsed.port);
  std::string_view host = text.substr(0, colon);
  const bool bracketed = host.starts_with('[') && host.ends_with(']');
  if (colon == std::string_view::npos || error != std::errc() || rest != end ||
      (!bracketed && host.find(':') != std::string_view::npos)) {
    reject(
        "'{:.300}' is not an address; write HOST:PORT with a port up to 65535, as 127.0.0.1:4096 "
        "or [::1]:4096",
        text);
  }
  if (bracketed) host = host.substr(1, host.size() - 2);
  if (is_ip_address(std::string(host))) {
    parsed.numeric = Address::parse_host(host).with_port(parsed.port);
    parsed.host = parsed.numeric->host();
  } else if (parsed.host = lower_case(host); !is_host_name(parsed.host)) {
    reject(
        "'{:.300}' is not an address; its host must be an IP address, or a name of up to {} "
        "letters, digits, dots, hyphens and underscores",
        text, kLongestHost);
  }
  return parsed;
}

std::string HostPort::text() const {
  return numeric ? connectable(*numeric).text() : fmt::format("{}:{}", host, port);
}

Address connectable(const Address& address) {
  const bool mapped = address.is_v6() && address.host().starts_with("::ffff:") &&
                      address.host().find('.') != std::string::npos;
  return (mapped ? Address::from_bytes(address.host_bytes().last(4), address.port()) : address)
      .as_destination();
}

}  // namespace headrace
