#pragma once

#include <atomic>
#include <list>
#include <map>
#include <memory>
#include <set>
#include <string>
#include <vector>

#include "discovery/name_watcher.hpp"
#include "transport/subscribe/relay_reader.hpp"

namespace headrace {

/// A thread that keeps a RelayReader for each relay that is announced under some names in etcd.
///
/// etcd says only where to connect. A reader that is connected goes on until its relay ends or is
/// lost, whatever the list says, and it reconnects for as long as its address is listed.
class Follower {
 public:
  static constexpr std::size_t kMaxNames = 16;
  static constexpr std::size_t kMaxRelays = 256;

  /// `given` are the addresses that the subscriber reads anyway.
  Follower(const std::vector<EtcdUrl>& urls, std::set<std::string> given,
           const SubscriberOptions& options, ReadyQueue& ready_queue, OfferQueue* offers,
           const log::Logger& logger);
  Follower(Follower&&) = delete;
  ~Follower() { close(); }

  /// These do what RelayReader's do, for every reader, and no more readers are started.
  void leave();
  void close();

 private:
  struct Name {
    Name(const EtcdUrl& url, Doorbell& changed, const log::Logger& logger)
        : watcher(url, changed, logger) {}

    NameWatcher watcher;
    std::shared_ptr<const NameWatcher::View> view;
    Time last_connected = now();
    bool told_of_waiting = false;
  };
  /// One address, and its place in the ReadyQueue. It outlives its readers, so that the counts of a
  /// relay that comes back go on.
  struct Entry {
    std::size_t index = 0;
    const Name* name = nullptr;
    std::string revision;  ///< The announcement for which the latest reader was started.
    std::unique_ptr<RelayReader> reader;
    RelayReader::History history;
    Time ended;
    std::optional<Time> unlisted_since;
  };

  void run();
  void follow();
  /// Tells a reader whether its address is listed, and destroys it if it has finished.
  void tend(const std::string& address, Entry& entry);
  void start_if_due(const Name& name, const std::string& address, const std::string& revision);
  /// Makes an entry for a new address. Returns null if there is no room.
  Entry* add_entry(const std::string& address);
  /// Throws Error if no relay of the name has been connected for `connect_timeout`.
  void check_patience(Name& name);
  [[nodiscard]] bool is_listed(const std::string& address) const;

  std::set<std::string> given_;
  const SubscriberOptions& options_;
  ReadyQueue& ready_queue_;
  OfferQueue* offers_;
  Doorbell doorbell_;
  std::atomic<bool> leaving_{false};
  std::atomic<bool> closing_{false};

  // Only the follower's thread uses the members below.
  log::Logger logger_;
  log::Throttle log_;
  Ticker warning_of_limit_{1min};
  std::list<Name> names_;
  std::map<std::string, Entry> entries_;
  std::optional<NamedThread> thread_;
};

}  // namespace headrace
