#include "transport/subscribe/relay_reader.hpp"

#include <utility>

#include "core/at_exit.hpp"
#include "core/fail.hpp"
#include "core/polling.hpp"
#include "transport/path/path.hpp"
#include "transport/subscribe/connector.hpp"
#include "transport/ucx/capabilities.hpp"
#include "transport/ucx/environment.hpp"
#include "transport/ucx/links.hpp"
#include "transport/ucx/queue_sizes.hpp"

namespace headrace {
namespace {

constexpr Duration kFirstRetry = 20ms;
constexpr Duration kLongestRetry = 250ms;
// Each pass costs the relay a UCX worker, so a consumer that cannot use them asks less often.
constexpr Duration kLongestRetryAfterPass = 2s;
constexpr Duration kPauseAfterEnd = 50ms;
constexpr Duration kLatestOnlyRefresh = 30ms;
constexpr Duration kGoodbyeDeadline = 2s;
constexpr Duration kLastRepliesDeadline = 30s;

ucx::Network network_of(const Destination& destination) {
  if (const auto* relay = std::get_if<HostPort>(&destination))
    return relay->numeric ? ucx::Network::of(connectable(*relay->numeric)) : ucx::Network();
  const auto& invitation = std::get<protocol::Invitation>(destination);
  return {.v6 = invitation.v6,
          .loopback = invitation.loopback,
          .other_user = invitation.user != geteuid(),
          .queue_sizes = ucx::queue_sizes_to_adopt(invitation.queues)};
}

/// Keeps the present settings if they suit any of the addresses, since a new context takes time.
ucx::Network network_for(const std::vector<Address>& addresses, const ucx::Network& present) {
  const auto suits = [&](const Address& address) {
    return address.is_v6() == present.v6 && address.is_loopback() == present.loopback;
  };
  if (addresses.empty() || std::ranges::any_of(addresses, suits)) return present;
  return ucx::Network::of(addresses.front());
}

std::string name_of(const Destination& destination, std::optional<std::size_t> index) {
  if (const auto* address = std::get_if<HostPort>(&destination)) return address->text();
  return "the inviting publisher" + (index ? fmt::format(" of address {}", *index) : "");
}

std::string text_of(const ShardRule& rule) {
  if (rule.rotates) return "by uneven ids";
  return rule.divisor == 0 ? "by plain id" : fmt::format("by id / {}", rule.divisor);
}

}  // namespace

RelayReader::RelayReader(Destination destination, std::size_t index,
                         const SubscriberOptions& options, ReadyQueue& ready_queue,
                         OfferQueue* offers, const log::Logger& logger, bool outlasts_end,
                         const std::optional<Followed>& followed)
    : destination_(std::move(destination)),
      name_(name_of(destination_, ready_queue.has_several() ? std::optional(index) : std::nullopt)),
      index_(index),
      options_(options),
      ready_queue_(ready_queue),
      offers_(offers),
      doorbell_(*ready_queue.doorbell(index)),
      context_(network_of(destination_)),
      outlasts_end_(outlasts_end),
      followed_(followed.has_value()),
      logger_(logger),
      log_(logger, 50, 10s) {
  if (followed) {
    gaps_ = followed->history.gaps;
    connections_ = followed->history.connections;
    relay_id_ = followed->history.relay_id;
    connected_until_ = followed->history.last_connected;
    names_ = followed->names;
  }
  if (const auto* relay = std::get_if<HostPort>(&destination_)) resolver_.emplace(*relay);
  context_.require_support_for(options.memory);
  if (resolver_ && !own_variables().empty())
    // If no UCX_ variable is the cause, an interface may still come up, so the reader keeps trying.
    require_reachable(context_);
  thread_.emplace("hr-subscribe", [this] { run(); });
}

void RelayReader::leave() {
  leaving_ = true;
  doorbell_.notify();
}

void RelayReader::close() {
  closing_ = true;
  doorbell_.notify();
}

void RelayReader::run() try {
  if (options_.memory != MemoryKind::host) gpu::use(options_.gpu);
  while (std::unique_ptr<RelayLink> link = connect()) {
    ready_queue_.advise_low_latency(index_, link->welcome().low_latency && !is_latest_only());
    const bool over = receive(*link);
    ready_queue_.advise_low_latency(index_, false);
    if (over) break;
    const bool ended = ended_relay_ == link->welcome().relay;
    if (!ended) report_loss(*link);
    link.reset();
    ready_queue_.update(index_, [](ReadyQueue::Status& status) {
      status.connected = status.report.held_up = false;
    });
    // The relay exits as soon as it has no consumer, so it gets a moment without this one.
    for (const Time until = now() + kPauseAfterEnd; ended && !stopping() && now() < until;)
      doorbell_.wait(until - now());
    // Each connection has memory of its own. To bound the total, the user must first take the
    // batches of all connections before the one that was just lost.
    while (!stopping() &&
           (ready_queue_.ready(index_) > batches_queued_ || ready_queue_.is_full_of_events(index_)))
      doorbell_.wait(kFirstRetry);
    batches_queued_ = 0;
  }
  ready_queue_.update(index_, [](ReadyQueue::Status& status) { status.over = true; });
} catch (const Error& error) {
  if (!followed_) return ready_queue_.end_with(index_, std::current_exception());
  if (ready_queue_.end_alone(index_, error.what()))
    log_.warn("going on without {}: {}", name_, error.what());
} catch (...) {
  ready_queue_.end_with(index_, std::current_exception());
}

void RelayReader::report_loss(RelayLink& link) {
  failure_ = link.relay_failure();
  std::string why = link.channel().failure().value_or("");
  if (!failure_.empty()) {
    why = "it failed: " + failure_;
    ready_queue_.update(index_, [&](ReadyQueue::Status& status) { status.failure = failure_; });
  }
  if (std::holds_alternative<protocol::Invitation>(destination_)) {
    fail("lost {} ({}); connecting again takes a new invitation", name_, why);
  }
  if (failure_.empty()) return log_.info("lost the relay at {} ({}); reconnecting", name_, why);
  log_.warn("the relay at {} failed: {}; reconnecting", name_, failure_);
}

void RelayReader::end_stream(const RelayLink& link, std::uint64_t lost) {
  const std::string& failure = link.relay_failure();
  const bool invited = std::holds_alternative<protocol::Invitation>(destination_);
  const std::string who = invited ? name_ : "the relay at " + name_;
  const bool goes_on = this->goes_on();
  if (goes_on) {
    ended_relay_ = link.welcome().relay;
    failure_ = failure;
    if (failure.empty()) log_.info("{} has ended its stream; waiting for the next", who);
    if (!failure.empty()) log_.warn("{} failed: {}; waiting for the next", who, failure);
  } else if (!failure.empty()) {
    const std::string message = fmt::format("{} failed: {}", who, failure);
    // The error itself may come much later, when the other relays have ended too.
    if (ready_queue_.has_several()) log_.warn("{}", message);
    if (!followed_) ready_queue_.throw_at_end(std::make_exception_ptr(Error(message)));
  } else if (ready_queue_.has_several() && !stopping()) {
    log_.info("{} has ended its stream", who);
  }
  gaps_.ended(lost);
  cut_acquisition_short(!failure.empty() ? "the relay failed: " + failure
                        : stopping()     ? "the consumer left before the end"
                                         : "the stream ended before the acquisition did");
  ready_queue_.update(index_, [&](ReadyQueue::Status& status) {
    status.report.gaps = gaps_.gaps();
    status.connected = false;
    status.over = !goes_on;
    if (!failure.empty()) status.failure = failure;
  });
}

std::unique_ptr<RelayLink> RelayReader::connect() {
  const Time began = now();
  if (!followed_)
    connect_deadline_ = deadline_after(options_.connect_timeout.value_or(Duration::max()));
  std::string logged;
  for (Duration retry = kFirstRetry; !stopping(); retry *= 2) {
    if (!listed_) {
      log_.info("the relay at {} is no longer announced", name_);
      break;
    }
    std::string why_not;
    wasted_pass_ = false;
    if (auto link = try_to_join(why_not); link || stopping()) return link;
    if (std::holds_alternative<protocol::Invitation>(destination_)) {
      fail("cannot join {} ({}). An invitation works once, and only while its publisher is open",
           name_, why_not);
    }
    if (now() >= connect_deadline_) {
      fail("gave up on the relay at {} after {:.3g} s ({}){}", name_, in_seconds(now() - began),
           why_not, failure_.empty() ? "" : "; it had failed: " + failure_);
    }
    if (retry == kFirstRetry) log::debug("the first attempt to join {} failed: {}", name_, why_not);
    if (now() - began > 1s && std::exchange(logged, why_not) != why_not) {
      log_.info("waiting for a relay at {} ({})", name_, why_not);
    }
    retry = std::min(retry, wasted_pass_ ? kLongestRetryAfterPass : kLongestRetry);
    doorbell_.wait(std::min(retry, connect_deadline_ - now()));
  }
  return nullptr;
}

bool RelayReader::prepare_link(const ucx::Network& network, std::string& why_not) try {
  // A context knows only the interfaces that were up when it was made, and cannot create a worker
  // while one of those is gone.
  const bool outdated = network != context_.network() || context_.links() != ucx::working_links();
  if (unused_link_ && !outdated) return true;
  unused_link_.reset();
  if (std::exchange(context_used_, true) || outdated) context_ = ucx::Context(network);
  unused_link_ = std::make_unique<RelayLink>(context_, options_, index_,
                                             ready_queue_.doorbell(index_), offers_);
  return true;
} catch (const Error& error) {
  why_not = error.what();
  return false;
}

std::vector<Address> RelayReader::resolve(std::string& why_not) try {
  if (!resolver_) return {};
  // A slower answer is taken up by a later attempt, so the wait is logged and can time out.
  return resolver_->resolve(give_up_after(1s, [this] { return stopping(); }));
} catch (const Error& error) {
  why_not = error.what();
  return {};
}

std::unique_ptr<RelayLink> RelayReader::try_to_join(std::string& why_not) {
  const std::vector<Address> addresses = resolve(why_not);
  if (resolver_ && addresses.empty()) return nullptr;
  // The link is made before the handshake, because creating a worker can take seconds and a pass
  // expires.
  if (!prepare_link(network_for(addresses, context_.network()), why_not)) return nullptr;
  std::unique_ptr<RelayLink> link;
  std::string hint;
  if (resolver_) {
    const HandshakeResult admission =
        handshake_with_any(addresses, {options_.token, false, connect_deadline_}, doorbell_,
                           [&] { return stopping(); });
    why_not = admission.why_not;
    if (!admission.pass) return nullptr;
    if (!options_.token.empty() && admission.challenge.nonce.empty() &&
        !std::exchange(warned_of_token_, true)) {
      log_.warn("the relay at {} asks for no token; set its output.token_file", name_);
    }
    if (!prepare_link(admission.adapt(ucx::Network::of(admission.peer)), why_not)) return nullptr;
    hint = "; " + admission.hint(admission.peer);
    link = std::move(unused_link_);
    log::debug(
        "the relay at {} has UCX {} and admits this consumer; connecting with UCX to its port {}",
        name_, admission.challenge.ucx_version, admission.pass->port);
    link->expect_names(names_);
    link->join(admission.peer, *admission.pass);
  } else {
    link = std::move(unused_link_);
    link->join(std::get<protocol::Invitation>(destination_));
  }
  // A join must await this relay's parts from before the relay counts this consumer as present.
  set_connected(true);
  // Once the relay has admitted the consumer, frames may be in flight, so only `close` ends this.
  while (!closing_ && !link->joined() && !link->channel().failure()) step(*link);
  if (link->joined() && link->welcome().relay != ended_relay_) return link;
  set_connected(false);
  wasted_pass_ = true;
  if (link->joined()) {
    say_goodbye(*link);
    why_not = "it has ended its stream";
    return nullptr;
  }
  why_not = link->channel().failure().value_or("") + (link->channel().ever_heard() ? "" : hint);
  return nullptr;
}

void RelayReader::set_connected(bool connected) {
  ready_queue_.update(index_, [&](ReadyQueue::Status& status) { status.connected = connected; });
}

bool RelayReader::receive(RelayLink& link) {
  connected_until_ = Time::max();
  const AtExit disconnect([this] {
    connected_until_ = now();
    cut_acquisition_short("the connection to the relay was lost");
  });
  bool ended = false;
  bool held_up = false;
  std::uint32_t restarts = link.welcome().restarts;
  for (bool first = true; !closing_; step(link)) {
    if (const auto path = link.take_path()) announce(link, *path, std::exchange(first, false));
    if (const auto standby = link.take_standby()) {
      if (standby->holder.empty()) {
        log_.info("took over its shard at {}", name_);
      } else {
        log_.warn("standing by at {}, as {} has the same shard", name_, standby->holder);
      }
    }
    if (const auto lost = link.lost_before_joining()) gaps_.begin_at(*lost);
    queue_arrivals(link, restarts);
    if (const auto lost = link.lost_at_end(); lost && !std::exchange(ended, true))
      end_stream(link, *lost);
    if (link.channel().failure()) return (ended && !outlasts_end_) || stopping();
    if (ended && is_finished_with(link)) break;
    if (const bool is = link.held_up(); std::exchange(held_up, is) != is)
      ready_queue_.update(index_, [is](ReadyQueue::Status& status) { status.report.held_up = is; });
    if (stopping()) link.leave();
    if (ready_queue_.wanted(index_) ||
        (keeps_fresh() && now() - last_arrival_ >= kLatestOnlyRefresh))
      link.ask();
  }
  say_goodbye(link);
  return !goes_on();
}

bool RelayReader::is_finished_with(const RelayLink& link) const {
  if (link.all_released()) return true;
  // A user who has taken every batch may keep some for long, while the next relay is waiting.
  const bool read_to_end =
      goes_on() ? ready_queue_.ready(index_) == 0 : ready_queue_.wanted(index_);
  return options_.keeps_batches && read_to_end && !link.may_reply();
}

void RelayReader::say_goodbye(RelayLink& link) {
  link.progress(now());
  // Replies get time for as long as they keep moving.
  const auto left = [&] {
    return std::pair(link.pending_replies(), link.channel().bytes_in_flight());
  };
  for (Time deadline = now() + kLastRepliesDeadline;
       link.pending_replies() > 0 && !link.channel().failure() && now() < deadline;) {
    const auto before = left();
    step(link);
    if (left() != before) deadline = now() + kLastRepliesDeadline;
  }
  if (link.pending_replies() > 0) {
    return log_.warn("the publisher at {} did not take the last {} replies", name_,
                     link.pending_replies());
  }
  // The relay answers when it has read the goodbye.
  for (const Time deadline = now() + kGoodbyeDeadline;
       !link.channel().failure() && now() < deadline; step(link)) {
    if (options_.keeps_batches || !link.awaits_gpu()) link.say_goodbye();
  }
}

void RelayReader::announce(const RelayLink& link, const protocol::Path& path, bool first) {
  gaps_.connected_to(link.welcome().relay);
  connections_ += first ? 1 : 0;
  const StreamInfo& stream = link.welcome().stream;
  // The values may have changed while there was no connection.
  if (first && connections_ > 1 && relay_id_ == link.welcome().relay &&
      ready_queue_.status(index_).stream.value_or(stream).stages != stream.stages) {
    queue_own_event({.event = {.kind = StreamEvent::Kind::change, .stages = stream.stages},
                     .relay = index_,
                     .stream = std::make_shared<const StreamInfo>(stream),
                     .origin = StreamOrigin::parse(link.welcome().origin)});
  }
  ready_queue_.update(index_, [&](ReadyQueue::Status& status) {
    if (first) status.stream = stream;
    status.origin = StreamOrigin::parse(link.welcome().origin);
    status.shard_rule = link.welcome().shard_rule;
    status.wake_when_wanted = link.asking_matters();
    status.report.reconnects = connections_ - 1;
    status.report.capacity = link.terms().frames;
    status.report.capacity_bytes = link.terms().bytes;
    status.report.path = info_of(path);
    status.report.in_place = path.why_copy.empty();
  });
  if (!path.why_copy.empty()) {
    log::debug("UCX's protocol for frames from {} is \"{}\"; it describes the probe as: {}", name_,
               path.protocol, path.detail);
  }
  if (!first) return log_.info("some frames from {} come {}", name_, describe(path));
  log_.info("connected{} to {} for {} memory, {}", connections_ > 1 ? " again" : "", name_,
            headrace::name_of(options_.memory), describe(path));
  if (std::exchange(relay_id_, link.welcome().relay) != link.welcome().relay && connections_ > 1)
    log_.info("the relay at {} has been replaced, so its ids may begin again", name_);
  if (path.diagnosis.is_fault()) log_.warn("{}", info_of(path).why_slow);
  compare_shard_rules(link.welcome().shard_rule);
}

void RelayReader::compare_shard_rules(const ShardRule& rule) {
  for (std::size_t other = 0; other < ready_queue_.relays(); ++other) {
    const ShardRule theirs = ready_queue_.status(other).shard_rule.value_or(rule);
    if (theirs == rule) continue;
    return log_.warn(
        "the same id may reach different consumers, as {} shares {} and relay {} {}; give them the "
        "same frame_step, and upgrade any of release 0.1",
        name_, text_of(rule), other, text_of(theirs));
  }
}

void RelayReader::queue_arrivals(RelayLink& link, std::uint32_t& restarts) {
  std::vector<BatchReceiver::Arrival> arrivals = link.take_arrivals();
  const std::uint32_t new_restarts = link.restarts() - std::exchange(restarts, link.restarts());
  if (arrivals.empty() && new_restarts == 0) return;
  // Each acquisition is a run of its own, which is no news.
  if (new_restarts > 0 && !context_of_events_.stream)
    log_.info("the sender behind {} has restarted", name_);
  std::vector<StreamItem> items;
  const Batch::State* newest = nullptr;
  const StreamInfo* described = nullptr;
  std::uint64_t declined = 0;
  for (BatchReceiver::Arrival& arrival : arrivals) {
    if (arrival.event) {
      gaps_.ended(arrival.lost_before_last);
      arrival.event->place_after(gaps_.gaps());
      context_of_events_.pass(arrival.event);
      if (arrival.event->event.kind == StreamEvent::Kind::change)
        described = arrival.event->stream.get();
      items.push_back({nullptr, std::move(arrival.event), std::move(arrival.credit)});
      continue;
    }
    gaps_.saw(arrival.lost_before_first, arrival.lost_before_last);
    if (arrival.batch) {
      arrival.batch->gaps_before_last = gaps_.gaps();
      arrival.batch->gaps_before_first =
          gaps_.gaps() - (arrival.lost_before_last - arrival.lost_before_first);
      newest = arrival.batch.get();
      // A publisher's first batch may name the stream's fields.
      if (batches_queued_++ == 0) described = &newest->connection->stream_in(newest->context);
      items.push_back({std::move(arrival.batch)});
    } else {
      declined += arrival.frames;
    }
  }
  if (is_latest_only() && newest != nullptr) {
    // A batch from an earlier connection cannot be released on this one, so it is just dropped.
    for (const auto& stale : ready_queue_.take_back(index_)) {
      if (stale->connection == newest->connection) link.skip(stale->sequence);
    }
    last_arrival_ = now();
  }
  const auto count = [&](ReadyQueue::Status& status) {
    if (described != nullptr) status.stream = *described;
    status.report.gaps = gaps_.gaps();
    status.report.declined += declined;
    status.report.restarts += new_restarts;
  };
  ready_queue_.update(index_, count, std::move(items));
}

void RelayReader::queue_own_event(RelayEvent::State event) {
  event.place_after(gaps_.gaps());
  std::vector<StreamItem> items(1);
  items.front().event = std::make_shared<const RelayEvent::State>(std::move(event));
  context_of_events_.pass(items.front().event);
  ready_queue_.update(index_, [](ReadyQueue::Status&) {}, std::move(items));
}

void RelayReader::cut_acquisition_short(std::string why) {
  if (!context_of_events_.start) return;
  RelayEvent::State end = *context_of_events_.start;
  end.event.kind = StreamEvent::Kind::end;
  end.event.error = std::move(why);
  end.missed = 0;
  end.stream = context_of_events_.stream;
  queue_own_event(std::move(end));
}

bool RelayReader::keeps_fresh() const {
  return is_latest_only() && (ready_queue_.polled() || ready_queue_.ready(index_) > 0);
}

bool RelayReader::polls() {
  if (!ready_queue_.low_latency(index_)) return false;
  if (std::exchange(told_of_polling_, true)) return true;
  log_.info("low latency: this consumer polls for frames from {}, which keeps 2 cores busy", name_);
  const std::string shortage =
      shortage_of_cores("this consumer", ready_queue_.relays() + 1, usable_cores());
  if (!shortage.empty()) log_.warn("{}", shortage);
  return true;
}

void RelayReader::step(RelayLink& link) {
  const Polling polling(link.joined() && polls(), &logger_);
  const bool was_working = std::exchange(working_, link.progress(now()));
  if (link.take_replies_taken()) ready_queue_.notify();
  if (working_ || link.channel().failure()) return;
  const bool busy = link.awaits_gpu() || link.channel().bytes_in_flight() > 0;
  // While the user has batches to go on with, notices and releases are left to gather.
  if (gathers_ && was_working && !busy && !thread_polls() && ready_queue_.await_draining(index_))
    return;
  const Duration longest = now() - last_arrival_ < kLatestOnlyRefresh ? kLatestOnlyRefresh : 100ms;
  ucx::sleep_on(doorbell_, {&link.channel().worker()}, busy ? poll_period(100us) : longest);
}

}  // namespace headrace
