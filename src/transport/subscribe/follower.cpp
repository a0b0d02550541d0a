#include "transport/subscribe/follower.hpp"

#include <utility>

#include "core/fail.hpp"

namespace headrace {
namespace {

constexpr Duration kFollowingPeriod = 100ms;
// From this many entries on, a new address takes over the entry of a relay that has gone.
constexpr std::size_t kEntriesKept = 32;
// How long an announcement that outlasts its reader, as after a refusal, waits for another.
constexpr Duration kSecondChance = 10s;
// A relay restores a lost key within seconds, so one that is unlisted for longer is worth a
// warning.
constexpr Duration kUnlistedPatience = 10s;

}  // namespace

Follower::Follower(const std::vector<EtcdUrl>& urls, std::set<std::string> given,
                   const SubscriberOptions& options, ReadyQueue& ready_queue, OfferQueue* offers,
                   const log::Logger& logger)
    : given_(std::move(given)),
      options_(options),
      ready_queue_(ready_queue),
      offers_(offers),
      logger_(logger),
      log_(logger, 50, 10s) {
  // No relay could be read if this failed, so the user hears of it at once.
  ucx::Context(ucx::Network()).require_support_for(options.memory);
  for (const EtcdUrl& url : urls) names_.emplace_back(url, doorbell_, logger);
  thread_.emplace("hr-follow", [this] { run(); });
}

void Follower::leave() {
  leaving_ = true;
  doorbell_.notify();
}

void Follower::close() {
  closing_ = true;
  doorbell_.notify();
}

void Follower::run() {
  try {
    if (options_.memory != MemoryKind::host) gpu::use(options_.gpu);
    for (; !leaving_ && !closing_ && !ready_queue_.failed(); doorbell_.wait(kFollowingPeriod))
      follow();
  } catch (...) {
    ready_queue_.end_all_with(std::current_exception());
  }
  for (Name& name : names_) name.watcher.stop();
  ready_queue_.expect_no_more_relays();
  const auto tell_readers = [this](void (RelayReader::*what)()) {
    for (const auto& [address, entry] : entries_) {
      if (entry.reader) (*entry.reader.*what)();
    }
  };
  if (!closing_) tell_readers(&RelayReader::leave);
  while (!closing_) doorbell_.wait(1h);
  tell_readers(&RelayReader::close);
}

void Follower::follow() {
  for (Name& name : names_) name.view = name.watcher.view();
  for (auto& [address, entry] : entries_) tend(address, entry);
  for (Name& name : names_) {
    // An old list may name an address that some other relay has taken since.
    if (name.view->trouble.empty()) {
      for (const auto& [address, revision] : name.view->relays)
        start_if_due(name, address, revision);
    }
    check_patience(name);
  }
}

bool Follower::is_listed(const std::string& address) const {
  return std::ranges::any_of(names_,
                             [&](const Name& name) { return name.view->relays.contains(address); });
}

void Follower::tend(const std::string& address, Entry& entry) {
  const bool listed = is_listed(address);
  if (listed) {
    entry.unlisted_since.reset();
  } else {
    entry.revision.clear();
    if (!entry.unlisted_since) entry.unlisted_since = now();
  }
  if (!entry.reader) return;
  entry.reader->set_listed(listed);
  if (entry.reader->done()) {
    entry.history = entry.reader->history();
    entry.reader.reset();
    entry.ended = now();
    ready_queue_.update(entry.index, [](ReadyQueue::Status& status) { status.shard_rule.reset(); });
  } else if (!listed && now() - kUnlistedPatience > *entry.unlisted_since &&
             !ready_queue_.status(entry.index).over) {
    entry.unlisted_since = Time::max();
    log_.warn("the relay at {} is not announced at {} any more; it is read while it is connected",
              address, entry.name->watcher.url().text());
  }
}

Follower::Entry* Follower::add_entry(const std::string& address) {
  auto oldest = entries_.end();
  for (auto one = entries_.begin(); one != entries_.end(); ++one) {
    const Entry& entry = one->second;
    if (entry.reader || !entry.unlisted_since || ready_queue_.ready(entry.index) > 0) continue;
    if (oldest == entries_.end() || entry.ended < oldest->second.ended) oldest = one;
  }
  std::size_t index = 0;
  if (entries_.size() >= kEntriesKept && oldest != entries_.end()) {
    index = oldest->second.index;
    entries_.erase(oldest);
    ready_queue_.reassign(index, address);
  } else if (entries_.size() < kMaxRelays) {
    index = ready_queue_.add(address);
  } else {
    if (warning_of_limit_.due())
      log_.warn("a subscriber follows {} relays at most, so {} is left out", kMaxRelays, address);
    return nullptr;
  }
  return &(entries_[address] = Entry{.index = index});
}

void Follower::start_if_due(const Name& name, const std::string& address,
                            const std::string& revision) {
  if (leaving_ || closing_ || given_.contains(address)) return;
  const auto known = entries_.find(address);
  Entry* const entry = known != entries_.end() ? &known->second : add_entry(address);
  // Each connection has memory of its own, so the user must first take the last one's batches.
  if (entry == nullptr || entry->reader || ready_queue_.ready(entry->index) > 0 ||
      ready_queue_.is_full_of_events(entry->index))
    return;
  // An address that is under two names is judged by one, since their revisions always differ.
  if (entry->name != nullptr && entry->name != &name && entry->name->view->relays.contains(address))
    return;
  if (entry->revision == revision && now() - entry->ended < kSecondChance) return;
  entry->name = &name;
  entry->revision = revision;
  ready_queue_.update(entry->index, [](ReadyQueue::Status& status) { status.over = false; });
  RelayReader::Followed followed{entry->history};
  for (const Name& one : names_) followed.names.push_back(one.watcher.url().name);
  try {
    entry->reader = std::make_unique<RelayReader>(HostPort::parse(address), entry->index, options_,
                                                  ready_queue_, offers_, logger_, false, followed);
  } catch (const Error& error) {
    entry->ended = now();
    if (ready_queue_.end_alone(entry->index, error.what()))
      log_.warn("going on without {}: {}", address, error.what());
  }
}

void Follower::check_patience(Name& name) {
  const Time time = now();
  const auto& [listed, trouble] = *name.view;
  for (const auto& [address, entry] : entries_) {
    if (entry.name != &name && !listed.contains(address)) continue;
    const Time last = entry.reader ? entry.reader->last_connected() : entry.history.last_connected;
    name.last_connected = std::max(name.last_connected, last);
  }
  // The reader of a given address has a timeout of its own.
  if (std::ranges::any_of(given_, [&](const auto& one) { return name.view->relays.contains(one); }))
    name.last_connected = time;
  const Duration waited = time - name.last_connected;
  if (waited > options_.connect_timeout.value_or(Duration::max())) {
    std::string why = trouble.empty() ? "no relay is announced" : trouble;
    if (trouble.empty() && !listed.empty()) {
      const auto first = entries_.find(listed.begin()->first);
      why = first != entries_.end() ? ready_queue_.status(first->second.index).failure : "";
      if (why.empty()) why = listed.begin()->first + " is announced, but has not been reached";
    }
    fail("gave up on {} after {:.3g} s ({})", name.watcher.url().text(), in_seconds(waited), why);
  }
  const bool waiting = waited > 1s && listed.empty() && trouble.empty();
  if (!std::exchange(name.told_of_waiting, waiting) && waiting)
    log_.info("waiting for a relay to be announced at {}", name.watcher.url().text());
}

}  // namespace headrace
