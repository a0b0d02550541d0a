#pragma once

#include <nlohmann/json_fwd.hpp>
#include <string>
#include <string_view>
#include <vector>

#include "discovery/resolver.hpp"

namespace headrace {

/// The calls that discovery makes to the JSON gateway of etcd 3.4 or later. Each takes at most two
/// seconds, and throws Error if it fails. Lease ids and revisions are the gateway's decimal text.
class EtcdClient {
 public:
  static constexpr std::size_t kMaxKeys = 1024;

  struct Key {
    std::string name;
    std::string revision;  ///< That of its latest put.
  };
  struct Listing {
    std::vector<Key> keys;
    bool truncated = false;  ///< There are more than kMaxKeys.
    std::string revision;
  };

  /// `stopping` ends any call early.
  EtcdClient(const HostPort& server, GiveUp stopping)
      : host_(server.text()), resolver_(server), stopping_(std::move(stopping)) {}

  std::string grant(std::chrono::seconds time_to_live);
  /// Returns false if etcd no longer has the lease.
  bool renew(const std::string& lease);
  /// Deletes the lease and its keys.
  void revoke(const std::string& lease);
  void put(const std::string& key, const std::string& lease);
  bool has(const std::string& key);
  /// Lists the keys with a prefix. Their values are not fetched.
  Listing list(const std::string& prefix);
  /// Returns when a key with the prefix may have changed since `revision`, or after `longest`. It
  /// never throws Error.
  void await_change(const std::string& prefix, const std::string& revision, Duration longest);

  /// Whether the server that answered last is on a loopback address.
  [[nodiscard]] bool is_local() const { return !addresses_.empty() && addresses_[0].is_loopback(); }

 private:
  nlohmann::json call(std::string_view path, const std::string& request);

  std::string host_;
  Resolver resolver_;
  GiveUp stopping_;
  /// The addresses that have not failed since the last lookup. The first is in use.
  std::vector<Address> addresses_;
};

}  // namespace headrace
