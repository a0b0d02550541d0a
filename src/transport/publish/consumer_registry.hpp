#pragma once

#include <list>
#include <map>
#include <string>

#include "core/ledger.hpp"
#include "core/log.hpp"
#include "transport/publish/group.hpp"

namespace headrace {

/// A relay's consumers and their groups, as they come and go.
class ConsumerRegistry {
 public:
  ConsumerRegistry(HubState& hub, Acceptor& acceptor, const log::Logger& log);

  /// Takes in newcomers, hears every consumer, and lets go of those that are gone. Returns whether
  /// anything happened. A new group has missed the `published` frames.
  bool poll(Time time, std::uint64_t published, bool ending);
  /// Lets go of everyone.
  void clear();
  void announce_restart(std::uint32_t restarts);
  /// Warns of what a group has had to decline.
  void tell_of_oversized(const std::string& name, Group& group);

  /// The latest connections, if there is news of them.
  std::optional<std::vector<Connection>> take_connections();

  std::map<std::string, Group>& groups() { return groups_; }
  std::list<ConsumerLink>& links() { return links_; }
  [[nodiscard]] std::size_t members() const { return members_; }

 private:
  void record_path(const ConsumerLink& link);
  void receive(ConsumerLink& link);
  /// Refuses it otherwise.
  bool may_join(ConsumerLink& link);
  std::list<ConsumerLink>::iterator remove(std::list<ConsumerLink>::iterator link, bool ending);

  HubState& hub_;
  Acceptor& acceptor_;
  log::Throttle log_;
  log::Throttle warning_log_;
  Ticker oversized_warning_{1min};
  std::list<ConsumerLink> links_;
  std::map<std::string, Group> groups_{{kDefaultGroup, Group(0)}};
  std::size_t members_ = 0;
  std::vector<Connection> connections_;
  bool connections_changed_ = false;
};

}  // namespace headrace
