#pragma once

#include <atomic>
#include <string>

#include "core/doorbell.hpp"
#include "core/log.hpp"
#include "core/thread.hpp"
#include "discovery/etcd_client.hpp"
#include "discovery/etcd_url.hpp"

namespace headrace {

/// Keeps the address of a relay or a publisher in etcd, under a lease. It works on a thread of its
/// own, and only logs etcd's failures, so they never hold up or end a stream.
class Announcer {
 public:
  Announcer(EtcdUrl url, HostPort address, const log::Logger& logger);
  Announcer(Announcer&&) = delete;
  /// Withdraws, and waits for that for at most about half a second.
  ~Announcer() { withdraw(); }

  /// Begins to remove the address, and returns at once. Any thread may call it.
  void withdraw();

 private:
  void run();
  /// Renews the lease, and restores it and the key if they are gone. Returns whether it put the
  /// key.
  bool refresh();

  EtcdUrl url_;
  HostPort address_;
  Doorbell doorbell_;
  std::atomic<bool> withdrawing_{false};

  // Only the announcer's thread uses the members below.
  log::Throttle log_;
  Time revoke_until_;
  EtcdClient etcd_;
  std::string lease_;
  bool key_has_lease_ = false;
  NamedThread thread_;
};

}  // namespace headrace
