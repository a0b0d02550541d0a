#include "headrace/subscriber.hpp"

#include <list>
#include <set>
#include <utility>

#include "core/fail.hpp"
#include "core/ledger.hpp"
#include "core/units.hpp"
#include "transport/subscribe/follower.hpp"
#include "transport/subscribe/joiner.hpp"
#include "transport/subscribe/relay_reader.hpp"
#include "transport/wire/invitation.hpp"

namespace headrace {
namespace {

SubscriberOptions resolved(SubscriberOptions options, const SubscriberModes& modes) {
  options.keeps_batches |= modes.follow;
  if (options.group.empty()) {
    options.group = options.sharing == Sharing::latest_only ? kPreviewGroup : kDefaultGroup;
  }
  protocol::check_membership(options.group, options.sharing, options.place);
  if (options.capacity > protocol::kMaxCapacity ||
      options.capacity_bytes > protocol::kMaxCapacityBytes) {
    reject("a capacity may be {} frames and {} at most", format_count(protocol::kMaxCapacity),
           format_size(protocol::kMaxCapacityBytes));
  }
  if (options.memory == MemoryKind::automatic && options.allocate) {
    reject("`allocate` needs `memory` to say which kind it supplies");
  }
  if (options.memory == MemoryKind::automatic) {
    options.memory = gpu::best_memory(gpu::open_if_usable(options.gpu));
  } else if (options.memory != MemoryKind::host) {
    gpu::open(options.gpu);
  }
  return options;
}

/// A joiner holds some batches while it waits for others, and copies them all.
SubscriberOptions for_readers(SubscriberOptions options, const SubscriberModes& modes) {
  if (modes.join) options.keeps_batches = options.in_place = true;
  return options;
}

/// A subscriber's addresses, read and checked.
struct Addresses {
  explicit Addresses(const std::vector<std::string>& texts) {
    if (texts.empty()) reject("a subscriber needs the address of at least one relay");
    std::set<std::string> seen;
    for (const std::string& text : texts) {
      if (!seen.insert(add(text)).second)
        reject("'{:.40}' is given twice; name each relay once", text);
    }
    if (followed.size() > Follower::kMaxNames)
      reject("a subscriber may have {} etcd:// addresses at most", Follower::kMaxNames);
  }

  /// Returns the address in a standard spelling.
  std::string add(const std::string& text) {
    if (EtcdUrl::has_scheme(text)) return followed.emplace_back(EtcdUrl::parse(text)).text();
    if (auto invitation = parse_invitation(text)) {
      destinations.emplace_back(std::move(*invitation));
      // An invitation is a secret, so reports leave it out.
      labels.emplace_back("invitation");
      return text;
    }
    const HostPort relay = HostPort::parse(text);
    if (relay.port == 0)
      reject("'{}' needs the port that the relay printed after `listening`", text);
    destinations.emplace_back(relay);
    return labels.emplace_back(relay.text());
  }

  [[nodiscard]] bool has_invitation() const {
    return std::ranges::any_of(destinations, [](const Destination& destination) {
      return std::holds_alternative<protocol::Invitation>(destination);
    });
  }

  std::vector<Destination> destinations;
  std::vector<std::string> labels;  ///< One for each destination.
  std::vector<EtcdUrl> followed;
};

}  // namespace

class Subscriber::Client {
 public:
  Client(const std::vector<std::string>& addresses, SubscriberOptions options,
         const SubscriberModes& modes)
      : options_(resolved(std::move(options), modes)),
        reader_options_(for_readers(options_, modes)),
        addresses_(addresses),
        ready_queue_(addresses_.labels, addresses_.followed.empty() ? 0 : Follower::kMaxRelays) {
    if (modes.follow && addresses_.has_invitation())
      reject("an invitation works only once, so it cannot be followed; let the publisher listen");
    if (modes.join && !addresses_.followed.empty())
      reject(
          "the relays of an etcd:// address have no order to be joined in; list their addresses");
    if (modes.join) Joiner::check(options_, *modes.join, addresses_.destinations.size());
    if (const auto& limits = modes.decide_in_next;
        limits && (options_.accept || options_.allocate)) {
      if (options_.sharing == Sharing::latest_only) {
        reject(
            "a latest-only consumer cannot have `accept` or `allocate` run in `next`, as its "
            "offers would go stale; copy or drop the batch instead");
      }
      offers_ = std::make_unique<OfferQueue>(options_, *limits, [this] { ready_queue_.notify(); });
    }
    const log::Logger log(options_.log);
    for (const Destination& destination : addresses_.destinations) {
      readers_.emplace_back(destination, readers_.size(), reader_options_, ready_queue_,
                            offers_.get(), log, modes.follow);
    }
    if (modes.join) joiner_.emplace(ready_queue_, options_, *modes.join, log, [this] { close(); });
    if (addresses_.followed.empty()) return;
    follower_.emplace(addresses_.followed,
                      std::set(addresses_.labels.begin(), addresses_.labels.end()), options_,
                      ready_queue_, offers_.get(), log);
  }
  /// Closes all readers before any is joined, so that they disconnect in parallel.
  ~Client() { close(); }

  /// The queue that the readers fill, and the one from which the user takes. Only a join has two.
  ReadyQueue& ready_queue() { return ready_queue_; }
  ReadyQueue& output() { return joiner_ ? joiner_->joined() : ready_queue_; }
  [[nodiscard]] const std::optional<Joiner>& joiner() const { return joiner_; }
  StreamItem next(Time deadline, bool with_events) {
    if (!offers_) return output().next(deadline, with_events);
    for (;;) {
      offers_->decide();
      if (auto item = ready_queue_.next(deadline, with_events, [&] { return offers_->is_due(); })) {
        // Another thread may be waiting for its turn to allocate.
        if (item.batch) item.batch->ahead.reset();
        if (offers_->is_due()) ready_queue_.notify();
        return item;
      }
      if (now() >= deadline || ready_queue_.ended()) return {};
    }
  }
  void leave() {
    for (RelayReader& reader : readers_) reader.leave();
    if (follower_) follower_->leave();
  }

 private:
  void close() {
    for (RelayReader& reader : readers_) reader.close();
    if (follower_) follower_->close();
  }

  SubscriberOptions options_;
  SubscriberOptions reader_options_;
  Addresses addresses_;
  ReadyQueue ready_queue_;
  std::unique_ptr<OfferQueue> offers_;
  std::list<RelayReader> readers_;
  std::optional<Follower> follower_;
  std::optional<Joiner> joiner_;
};

Subscriber::Subscriber(std::string_view address, SubscriberOptions options)
    : Subscriber(std::vector{std::string(address)}, std::move(options)) {}
Subscriber::Subscriber(std::initializer_list<std::string> addresses, SubscriberOptions options)
    : Subscriber(std::vector(addresses), std::move(options)) {}
Subscriber::Subscriber(const std::vector<std::string>& addresses, SubscriberOptions options)
    : Subscriber(addresses, std::move(options), SubscriberModes{}) {}
Subscriber::Subscriber(const std::vector<std::string>& addresses, SubscriberOptions options,
                       DecideInNext limits)
    : Subscriber(addresses, std::move(options), SubscriberModes{.decide_in_next = limits}) {}
Subscriber::Subscriber(const SubscriberModes* modes, const std::vector<std::string>& addresses,
                       SubscriberOptions options)
    : client_(std::make_unique<Client>(addresses, std::move(options), *modes)) {}
Subscriber::Subscriber(Subscriber&& other) noexcept = default;
Subscriber& Subscriber::operator=(Subscriber&& other) noexcept = default;
Subscriber::~Subscriber() = default;

Subscriber::Client& Subscriber::client() const {
  if (!client_) fail("this subscriber has been moved from");
  return *client_;
}

std::optional<Batch> Subscriber::next() { return next(Duration::max()); }

std::optional<Batch> Subscriber::next(std::chrono::nanoseconds timeout) {
  std::unique_ptr<Batch::State> state = client().next(deadline_after(timeout), false).batch;
  if (!state) return std::nullopt;
  return Batch(std::move(state));
}

std::optional<std::variant<Batch, RelayEvent>> Subscriber::receive(
    std::chrono::nanoseconds timeout) {
  StreamItem item = client().next(deadline_after(timeout), true);
  if (item.event) return RelayEvent::State::adopt(std::move(item.event));
  if (!item.batch) return std::nullopt;
  return Batch(std::move(item.batch));
}

void Subscriber::wake(const Wakeup& wakeup) { client().output().wake(wakeup); }
bool Subscriber::ended() const { return client().output().ended(); }
bool Subscriber::relay_ended(std::size_t relay) const {
  return client().ready_queue().status(relay).over;
}
std::string Subscriber::relay_failure(std::size_t relay) const {
  return client().ready_queue().status(relay).failure;
}
std::string Subscriber::relay_address(std::size_t relay) const {
  return client().ready_queue().status(relay).address;
}
void Subscriber::set_low_latency(bool on) {
  client().ready_queue().choose_low_latency(on);
  if (client().joiner()) client().output().choose_low_latency(on);
}
void Subscriber::leave() { client().leave(); }
std::optional<StreamInfo> Subscriber::stream(std::size_t relay) const {
  std::optional<StreamInfo> own = client().ready_queue().status(relay).stream;
  if (client().joiner()) return client().output().status(0).stream;
  return own;
}
SubscriberReport Subscriber::report() const {
  const std::optional<Joiner>& joiner = client().joiner();
  return joiner ? joiner->report() : client().ready_queue().report();
}
std::vector<PartCounts> Subscriber::part_counts() const {
  const std::optional<Joiner>& joiner = client().joiner();
  return joiner ? joiner->part_counts() : std::vector<PartCounts>();
}

}  // namespace headrace
