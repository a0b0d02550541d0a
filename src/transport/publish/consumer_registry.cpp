#include "transport/publish/consumer_registry.hpp"

#include <algorithm>

#include "core/fail.hpp"
#include "core/units.hpp"
#include "transport/path/path.hpp"
#include "transport/publish/acceptor.hpp"

namespace headrace {
namespace {

// Groups are limited in number because each one's counts are kept for the whole run.
constexpr std::size_t kMaxGroups = 1024;
constexpr std::size_t kConnectionsRemembered = 1024;

}  // namespace

ConsumerRegistry::ConsumerRegistry(HubState& state, Acceptor& acceptor, const log::Logger& log)
    : shared_(state), acceptor_(acceptor), log_(log, 512, 1s), warning_log_(log, 256, 10s) {}

bool ConsumerRegistry::poll(Time time, std::uint64_t published, bool ending) {
  for (Admitted& admitted : acceptor_.take_admitted()) {
    receive(links_.emplace_back(std::move(admitted), shared_, acceptor_));
  }
  bool worked = false;
  for (auto link = links_.begin(); link != links_.end();) {
    worked |= link->progress(time);
    const std::string& group = link->join_request().group;
    if (link->ready() && may_join(*link)) {
      link->start();
      Group& joined = groups_.try_emplace(group, published).first->second;
      const ConsumerLink* holder = joined.join(*link);
      if (holder == nullptr) link->count_gaps_from_now();
      // From here on the consumer misses no event.
      joined.send_events(shared_.events.newest(), time, false);
      ++members_;
      log_.info("consumer {} joined group {} {}", link->name(), group, describe(link->path()));
      if (holder != nullptr) {
        warning_log_.warn("consumer {} stands by, as {} has the same shard", link->name(),
                          holder->name());
      }
    }
    if (link->joined() && link->take_path_changed()) record_path(*link);
    if (const std::string warning = link->take_warning(); !warning.empty())
      warning_log_.warn("consumer {} {}", link->name(), warning);
    if (link->streaming() && link->wants_to_leave()) {
      link->end(0, {});
      groups_.at(group).retire(*link);
    }
    link = link->gone() ? remove(link, ending) : std::next(link);
  }
  shared_.max_in_flight =
      shared_.pool.frames().copying_limit() / std::max<std::size_t>(members_, 1);
  return worked;
}

void ConsumerRegistry::record_path(const ConsumerLink& link) {
  const PathInfo path = info_of(link.path());
  if (!link.path().why_copy.empty())
    log::debug("UCX's protocol for consumer {} is \"{}\"", link.name(), path.protocol);
  if (link.path().diagnosis.is_fault())
    warning_log_.warn("for consumer {}: {}", link.name(), path.why_slow);
  std::erase_if(connections_, [&](const Connection& old) { return old.consumer == link.name(); });
  if (connections_.size() >= kConnectionsRemembered) {
    const auto gone = std::ranges::find(connections_, false, &Connection::present);
    if (gone != connections_.end()) connections_.erase(gone);
  }
  connections_.push_back({link.name(), link.join_request().group, path});
  connections_changed_ = true;
}

std::optional<std::vector<Connection>> ConsumerRegistry::take_connections() {
  if (!std::exchange(connections_changed_, false)) return std::nullopt;
  return connections_;
}

void ConsumerRegistry::receive(ConsumerLink& link) try {
  const protocol::Join& join = link.join_request();
  protocol::agree({}, {join.version, join.version});
  protocol::check_membership(join.group, join.sharing, join.place);
  if (!may_join(link)) return;
  const auto group = groups_.find(join.group);
  const EventPosition& newest = shared_.events.newest();
  link.welcome(group == groups_.end() ? newest : group->second.next_position(join.place, newest));
} catch (const Error& error) {
  link.refuse({error.what()});
}

bool ConsumerRegistry::may_join(ConsumerLink& link) {
  if (const auto group = groups_.find(link.join_request().group); group != groups_.end()) {
    if (const auto refusal = group->second.refusal_for(link.join_request())) link.refuse(*refusal);
  } else if (groups_.size() >= kMaxGroups) {
    link.refuse({fmt::format("the relay has seen {} groups; use one of their names", kMaxGroups)});
  }
  return !link.gone();
}

std::list<ConsumerLink>::iterator ConsumerRegistry::remove(std::list<ConsumerLink>::iterator link,
                                                           bool ending) {
  const std::uint64_t held = link->credit().held_frames();
  const std::string unconfirmed =
      held > 0 ? fmt::format("; the {} frames it held count as unconfirmed", held) : "";
  if (const auto& refusal = link->refusal()) {
    warning_log_.warn("{} the consumer at {}: {}{}",
                      refusal->failed || link->will_return() ? "disconnected" : "refused",
                      link->name(), refusal->reason, unconfirmed);
  } else if (link->joined() && !link->said_goodbye()) {
    warning_log_.warn(
        "lost consumer {} ({}){}", link->name(),
        link->channel().failure().value_or("it did not finish before the closing deadline"),
        unconfirmed);
  } else if (link->joined() && (!ending || held > 0)) {
    log_.info("consumer {} left{}", link->name(), unconfirmed);
  }
  if (link->joined()) {
    groups_.at(link->join_request().group).leave(*link);
    --members_;
    for (Connection& connection : connections_)
      connection.present &= connection.consumer != link->name();
    connections_changed_ = true;
  }
  return links_.erase(link);
}

void ConsumerRegistry::cut_off(const std::string& reason) {
  const std::string told = reason.empty() ? "it abandoned its stream" : protocol::printable(reason);
  for (ConsumerLink& link : links_) {
    if (!link.ended()) link.refuse({.reason = told, .retry = true, .failed = true});
  }
}

void ConsumerRegistry::clear() {
  while (!links_.empty()) remove(links_.begin(), true);
}

void ConsumerRegistry::begin_at(std::uint32_t restarts) {
  shared_.restarts = restarts;
  for (ConsumerLink& link : links_) link.overlook_restarts(restarts);
}

void ConsumerRegistry::announce_restart(std::uint32_t restarts) {
  shared_.restarts = restarts;
  for (ConsumerLink& link : links_) link.announce_restart(restarts);
}

void ConsumerRegistry::forget_sent_events() {
  if (shared_.events.empty()) return;
  std::uint64_t sent = shared_.events.newest().events;
  for (const ConsumerLink& link : links_) {
    if (link.streaming()) sent = std::min(sent, link.events_sent());
  }
  shared_.events.forget_before(sent);
}

bool ConsumerRegistry::awaits_return() const {
  return std::ranges::any_of(groups_, [](const auto& one) { return one.second.awaits_return(); });
}

void ConsumerRegistry::warn_of_idle_shard(const std::string& name, const Group& group) {
  if (const auto shard = group.idle_shard(); shard && !std::exchange(warned_of_idle_shard_, true)) {
    warning_log_.warn(
        "the published ids leave shard {} of group {} without frames; if they rise by more than "
        "1, declare that with Publisher::set_id_step",
        *shard, name);
  }
}

void ConsumerRegistry::warn_of_oversized(const std::string& name, Group& group) {
  if (const auto bytes = group.take_oversized(); bytes && oversized_warning_.due()) {
    warning_log_.warn("a message of {} is too large for group {}; raise its capacity_bytes{}",
                      format_size(*bytes), name,
                      group.is_latest_only() ? ", or the publisher's pool_bytes" : "");
  }
}

}  // namespace headrace
