#pragma once

#include <list>
#include <map>
#include <string>

#include "core/ledger.hpp"
#include "core/log.hpp"
#include "transport/publish/consumer_link.hpp"
#include "transport/publish/group.hpp"

namespace headrace {

/// Keeps track of a hub's consumers and their groups. Only the hub's thread uses it.
class ConsumerRegistry {
 public:
  ConsumerRegistry(HubState& state, Acceptor& acceptor, const log::Logger& log);

  /// Adds newly admitted consumers, handles every consumer's messages, and removes those that have
  /// gone. A new group counts the frames `published` so far as missed. Returns whether anything
  /// happened.
  bool poll(Time time, std::uint64_t published, bool ending);
  /// Tells every consumer that the stream has been abandoned, and why if `reason` is not empty.
  void cut_off(const std::string& reason);
  /// Removes every consumer.
  void clear();
  /// Sets the restart count of the stream's first frames, which is no restart to any consumer.
  void begin_at(std::uint32_t restarts);
  void announce_restart(std::uint32_t restarts);
  /// Drops from the hub's log the events that every member has been sent.
  void forget_sent_events();
  /// Whether a consumer that was asked to connect again has yet to do so.
  [[nodiscard]] bool awaits_return() const;
  /// Warns, at most once a minute, if a message was too large for a group.
  void warn_of_oversized(const std::string& name, Group& group);
  /// Warns only once in the life of the hub.
  void warn_of_idle_shard(const std::string& name, const Group& group);

  /// Returns the recent connections, if they have changed since the last call.
  std::optional<std::vector<Connection>> take_connections();

  std::map<std::string, Group>& groups() { return groups_; }
  std::list<ConsumerLink>& links() { return links_; }
  [[nodiscard]] std::size_t members() const { return members_; }

 private:
  void record_path(const ConsumerLink& link);
  void receive(ConsumerLink& link);
  /// Returns whether the consumer can join its group, and refuses the consumer if not.
  bool may_join(ConsumerLink& link);
  std::list<ConsumerLink>::iterator remove(std::list<ConsumerLink>::iterator link, bool ending);

  HubState& shared_;
  Acceptor& acceptor_;
  log::Throttle log_;
  log::Throttle warning_log_;
  Ticker oversized_warning_{1min};
  bool warned_of_idle_shard_ = false;
  std::list<ConsumerLink> links_;
  std::map<std::string, Group> groups_{{kDefaultGroup, Group(0)}};
  std::size_t members_ = 0;
  std::vector<Connection> connections_;
  bool connections_changed_ = false;
};

}  // namespace headrace
