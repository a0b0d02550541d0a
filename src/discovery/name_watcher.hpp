#pragma once

#include <atomic>
#include <map>
#include <memory>
#include <string>

#include "core/doorbell.hpp"
#include "core/guarded.hpp"
#include "core/log.hpp"
#include "core/thread.hpp"
#include "discovery/etcd_client.hpp"
#include "discovery/etcd_url.hpp"

namespace headrace {

/// Keeps the list of the relays that are announced under a name, on a thread of its own.
///
/// It fetches the whole list whenever a watch tells of a change, and every few seconds anyway. It
/// carries nothing over from one list to the next, so etcd may restart, lose its data or compact.
class NameWatcher {
 public:
  struct View {
    /// The revision of each announcement, by its address as `HostPort::text` writes it. While etcd
    /// is out of reach, this is the last list that it gave.
    std::map<std::string, std::string> relays;
    std::string trouble = "etcd has not answered";  ///< It is empty if the list is current.
  };

  /// `changed` is notified after each attempt to fetch the list.
  NameWatcher(EtcdUrl url, Doorbell& changed, const log::Logger& logger);
  NameWatcher(NameWatcher&&) = delete;
  ~NameWatcher() { stop(); }

  void stop();
  [[nodiscard]] const EtcdUrl& url() const { return url_; }
  [[nodiscard]] std::shared_ptr<const View> view() const { return view_.get(); }

 private:
  void run();
  View read(const EtcdClient::Listing& listing);
  void show(View view);

  EtcdUrl url_;
  Doorbell& changed_;
  Doorbell doorbell_;
  std::atomic<bool> stopping_{false};
  Guarded<std::shared_ptr<const View>> view_;

  // Only the watcher's thread uses the members below.
  log::Throttle log_;
  std::string last_complaint_;
  std::optional<NamedThread> thread_;
};

}  // namespace headrace
