#include "discovery/etcd_url.hpp"

#include "core/fail.hpp"

namespace headrace {
namespace {

constexpr std::string_view kEtcdScheme = "etcd://";
constexpr std::size_t kLongestName = 128;
constexpr std::string_view kNameCharacters =
    "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789.-_";

}  // namespace

bool EtcdUrl::has_scheme(std::string_view text) { return text.starts_with(kEtcdScheme); }

EtcdUrl EtcdUrl::parse(std::string_view text) {
  const std::size_t slash = text.find('/', kEtcdScheme.size());
  if (!has_scheme(text) || slash == std::string_view::npos) {
    reject("'{:.300}' is not of the form etcd://HOST:PORT/NAME, as etcd://127.0.0.1:2379/eiger",
           text);
  }
  const std::string_view server = text.substr(0, slash).substr(kEtcdScheme.size());
  // This message leaves the text out, since it may hold a password.
  if (server.find('@') != std::string_view::npos)
    reject("an etcd:// address takes no user or password; use an etcd that asks for none");
  EtcdUrl url{HostPort::parse(server), std::string(text.substr(slash + 1))};
  if (url.server.port == 0) reject("'{:.300}' needs etcd's client port, usually 2379", text);
  if (url.name.empty() || url.name.size() > kLongestName ||
      url.name.find_first_not_of(kNameCharacters) != std::string::npos) {
    reject("the name in '{:.300}' must have 1 to {} letters, digits, dots, hyphens and underscores",
           text, kLongestName);
  }
  return url;
}

std::string EtcdUrl::text() const {
  return fmt::format("{}{}/{}", kEtcdScheme, server.text(), name);
}

}  // namespace headrace
