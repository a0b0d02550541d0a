#include "transport/subscribe/joiner.hpp"

#include <algorithm>
#include <array>
#include <utility>

#include "core/fail.hpp"
#include "core/polling.hpp"

namespace headrace {
namespace {

Seconds seconds_now() { return in_seconds(now().time_since_epoch()); }

}  // namespace

void Joiner::check(const SubscriberOptions& options, const Joining& joining, std::size_t relays) {
  if (relays > kMaxJoinedRelays)
    reject("a join takes from 1 to {} relays, not {}", kMaxJoinedRelays, relays);
  if (joining.timeout < Duration::zero()) reject("a join's timeout cannot be negative");
  if (options.sharing == Sharing::latest_only) {
    reject(
        "a latest-only consumer cannot join relays, as each would give another exposure; join them "
        "in a relay, and read the latest from that");
  }
  if (options.accept || options.allocate) {
    reject(
        "a join cannot have `accept` or `allocate`, as it makes its batches after the parts have "
        "come; drop or copy the joined batch instead");
  }
}

Joiner::Joiner(ReadyQueue& parts, const SubscriberOptions& options, const Joining& joining,
               log::Logger logger, std::function<void()> close_readers)
    : parts_(parts),
      options_(options),
      close_readers_(std::move(close_readers)),
      joined_({"join"}, 0),
      logger_(std::move(logger)),
      timeout_(in_seconds(joining.timeout)),
      relays_(parts.relays()),
      counts_(parts.relays()),
      matcher_(parts.relays(), timeout_,
               [this](std::size_t relay, Matcher::Cause cause) { explain(relay, cause); }),
      copier_(parts.relays(), options, joined_.doorbell(0)),
      events_(parts.relays(), timeout_) {
  for (std::size_t relay = 0; relay < relays_.size(); ++relay)
    relays_[relay].name = fmt::format("relay {} ({})", relay, parts.status(relay).address);
  shared_counts_.set(counts_);
  parts_.wake(parts_changed_);
  thread_.emplace("hr-join", [this] { run(); });
}

Joiner::~Joiner() {
  closing_ = true;
  joined_.doorbell(0)->notify();
}

SubscriberReport Joiner::report() const {
  SubscriberReport all = parts_.report();
  const SubscriberReport own = joined_.report();
  for (const auto count :
       {&RelayReport::frames, &RelayReport::bytes, &RelayReport::gaps, &RelayReport::restarts,
        &RelayReport::capacity, &RelayReport::capacity_bytes})
    all.*count = own.*count;
  all.held_up = own.held_up;
  return all;
}

void Joiner::run() try {
  if (options_.memory != MemoryKind::host) gpu::use(options_.gpu);
  join();
  read_statuses();
  std::vector<std::uint64_t> gaps(relays_.size());
  std::ranges::transform(relays_, gaps.begin(), &Relay::gaps);
  joined_.update(0, [&](ReadyQueue::Status& status) {
    status.report.gaps = matcher_.gaps_at_end(gaps);
    status.over = true;
  });
} catch (...) {
  close_readers_();
  joined_.end_with(0, std::current_exception());
}

void Joiner::join() {
  while (!closing_) {
    parts_changed_.clear();
    // The statuses come first, so that no relay is taken to have ended before its last parts.
    read_statuses();
    take_parts();
    copier_.reclaim();
    if (make_batch()) continue;
    if (parts_ended_ && matcher_.empty() && !step_) return;
    sleep();
  }
}

void Joiner::read_statuses() {
  for (std::size_t index = 0; index < relays_.size(); ++index) {
    Relay& relay = relays_[index];
    std::optional<RelayStream> fresh;
    parts_.inspect(index, [&](const ReadyQueue::Status& status) {
      relay.presence = status.over        ? Matcher::Presence::over
                       : status.connected ? Matcher::Presence::connected
                                          : Matcher::Presence::down;
      relay.capacity = status.report.capacity;
      relay.gaps = status.report.gaps;
      relay.held_up = status.report.held_up;
      if (status.stream && (!relay.announced || relay.reconnects != status.report.reconnects))
        fresh = {{}, *status.stream, status.origin};
      relay.reconnects = status.report.reconnects;
    });
    if (fresh) announce(index, fresh->stream, fresh->origin, false);
  }
}

void Joiner::take_parts() {
  const Time time = now();
  while (!parts_ended_) {
    StreamItem item;
    try {
      item = parts_.next(time, true);
      parts_ended_ = !item && parts_.ended();
    } catch (...) {  // Every stream has ended, and the parts that wait come before the error.
      joined_.throw_at_end(std::current_exception());
      parts_ended_ = true;
    }
    if (!item) break;
    if (item.event) {
      events_.add_event(std::move(item));
    } else {
      add(Batch::State::adopt(std::move(item.batch)));
    }
  }
}

void Joiner::add(Batch batch) {
  const std::shared_ptr<ConnectionState>& from = Batch::State::of(batch).connection;
  if (std::exchange(relays_[from->relay].connection, from).lock() != from)
    announce(from->relay, batch.stream(), from->origin, true);
  events_.add_parts(from->relay, batch.size());
  matcher_.add(from->relay, from->relay_id, batch.frames(), gaps_before_each(batch), seconds_now());
  copier_.add(std::move(batch));
}

RelayStream Joiner::expected_of(const Relay& relay, RelayStream announced) const {
  const bool may_change = announced.stream.fields.empty() && announced.origin &&
                          !announced.origin->timed && announced.stream.stages.empty();
  if (relay.settled || !may_change || !first_settled_) return announced;
  announced.stream.fields = first_settled_->stream.fields;
  announced.origin = first_settled_->origin;
  return announced;
}

void Joiner::announce(std::size_t relay, const StreamInfo& stream,
                      std::optional<StreamOrigin> origin, bool settled) {
  relays_[relay].announced = {relays_[relay].name, stream, origin};
  relays_[relay].settled = settled;
  const bool is_first = settled && !first_settled_;
  if (is_first) first_settled_ = relays_[relay].announced;
  std::vector<RelayStream> known;
  for (const Relay& one : relays_) {
    if (one.announced) known.push_back(expected_of(one, *one.announced));
  }
  JoinedStream joined = joined_stream(known, relays_.size());
  if (stream_) {
    const StreamInfo& before = stream_->stream;
    if (before == joined.stream && stream_->origin.json() == joined.origin.json()) return;
    if (before.dtype != joined.stream.dtype || before.shape != joined.stream.shape ||
        (before.fields != joined.stream.fields && !is_first)) {
      reject("cannot go on joining, as {} now has another type, shape or fields; subscribe again",
             relays_[relay].name);
    }
  }
  if (!stream_ || stream_->origin.id_period != joined.origin.id_period ||
      stream_->origin.period_known != joined.origin.period_known)
    warn_of_origin(joined.origin);
  matcher_.describe(joined.origin);
  copier_.describe(joined);
  // The values of the latest change hold, unless the description itself has new ones.
  if (context_.stream && stream_) {
    const bool same = stream_->stream.stages == joined.stream.stages;
    context_.stream = with_stages(joined.stream, (same ? *context_.stream : joined.stream).stages);
  }
  joined_.update(0, [&](ReadyQueue::Status& status) {
    status.stream = joined.stream;
    status.report.capacity_bytes = copier_.capacity_bytes();
    status.report.capacity = copier_.capacity_bytes() / joined.stream.frame_bytes();
  });
  stream_ = std::move(joined);
}

void Joiner::warn_of_origin(const StreamOrigin& origin) {
  if (relays_.size() == 1 || !origin.timed) return;
  if (!origin.period_known) {
    logger_(log::Level::warning,
            "the relays do not say after how many frames their ids wrap, so they cannot be joined "
            "if one starts after a wrap; upgrade any of release 0.1, and with `sequence`, give "
            "layout.payload.size and let a turn of the counter fill whole frames");
  }
  const Place& place = options_.place;
  const ShardRule rule = ShardRule::of(origin.id_step, place);
  const Wide round = Wide{std::max<std::uint64_t>(rule.divisor, 1)} * place.run * place.count;
  if (options_.sharing == Sharing::by_id && origin.id_period != 0 &&
      (rule.rotates || origin.id_period % round != 0)) {
    logger_(log::Level::warning,
            "the ids wrap after {}, which is not a whole number of rounds of the shards, so relays "
            "that start on either side of a wrap send an exposure's parts to different consumers; "
            "start the relays before the sender, or choose a count of shards that divides it",
            origin.id_period);
  }
}

bool Joiner::make_batch() {
  if (!stream_) return false;
  const Seconds time = seconds_now();
  const auto note_credit = [&] {
    for (std::size_t index = 0; index < relays_.size(); ++index) {
      // A relay that drops frames has to be relieved before it is held up.
      const std::uint64_t held = copier_.held_frames(index);
      const Relay& relay = relays_[index];
      matcher_.set_full(index, (held > 0 && relay.held_up) ||
                                   (!stream_->origin.waits && 2 * held > relay.capacity));
    }
  };
  for (std::size_t index = 0; index < relays_.size(); ++index) {
    const auto presence = parts_ended_ ? Matcher::Presence::over : relays_[index].presence;
    matcher_.set_presence(index, presence, time);
    events_.set_presence(index, presence);
  }
  note_credit();
  if (step_) matcher_.resume(*step_, time);
  std::vector<StreamItem> events;
  for (;; note_credit()) {
    if (!step_) step_ = matcher_.next(time);
    events = events_.take_due(step_, time);
    if (!events.empty() || !step_) break;
    auto& step = *step_;
    if (!copier_.take(step)) break;
    count(step);
    events_.pass(step);
    step_.reset();
  }
  std::vector<StreamItem> items;
  std::optional<std::uint32_t> restarts;
  if (auto batch = copier_.finish()) {
    batch->context = context_;
    gaps_ = batch->gaps_before_last;
    first_restarts_ = first_restarts_.value_or(batch->frames.front().restarts);
    restarts = batch->frames.front().restarts - *first_restarts_;
    items.push_back({std::move(batch)});
  }
  shared_counts_.set(counts_);
  for (StreamItem& event : events) {
    if (stream_) adopt_event(items.emplace_back(std::move(event)), *stream_);
  }
  if (items.empty()) return false;
  const auto change = [&](ReadyQueue::Status& status) {
    status.report.gaps = gaps_;
    if (!events.empty()) status.stream = *context_.stream;
    if (!restarts) return;
    status.report.restarts = *restarts;
    status.report.held_up = held_up_ = false;
  };
  joined_.update(0, change, std::move(items));
  return true;
}

void Joiner::adopt_event(StreamItem& item, const JoinedStream& joined) {
  auto event = std::make_shared<RelayEvent::State>(*item.event);
  event->stream = context_.stream;
  if (event->event.kind == StreamEvent::Kind::change) {
    event->stream = with_stages(joined.stream, event->event.stages);
  } else if (!event->stream) {
    event->stream = std::make_shared<const StreamInfo>(joined.stream);
  }
  event->origin = joined.origin;
  event->place_after(gaps_);
  context_.pass(event);
  item.event = std::move(event);
}

void Joiner::count(const Matcher::Step& step) {
  for (std::size_t index = 0; index < relays_.size(); ++index) {
    PartCounts& counts = counts_[index];
    if ((step.relays >> index & 1U) != 0) {
      counts.late += step.fate == Matcher::Fate::late ? 1 : 0;
      counts.unmatched += step.fate == Matcher::Fate::unmatched ? 1 : 0;
    } else if (step.fate == Matcher::Fate::joined && counts.absent++ == 0) {
      constexpr std::array kWhy{"is not connected", "has lost or vetoed it, or is slow",
                                "has ended its stream"};
      logger_(log::Level::warning,
              "joined frame {} lacks the part of {}, which {}; such parts are marked missing",
              step.id, relays_[index].name,
              kWhy.at(static_cast<std::size_t>(relays_[index].presence)));
    }
  }
}

void Joiner::sleep() {
  const bool held_up = options_.keeps_batches && step_ && joined_.ready(0) == 0;
  if (std::exchange(held_up_, held_up) != held_up)
    joined_.update(0, [&](ReadyQueue::Status& status) { status.report.held_up = held_up; });
  // The user's taking a batch does not wake this thread, and neither does the GPU.
  const Seconds left =
      step_ ? kNever : std::min(matcher_.deadline(), events_.deadline()) - seconds_now();
  Duration longest = std::chrono::ceil<std::chrono::microseconds>(
      std::chrono::duration<double>(std::clamp(left, 0.0, step_ ? 0.1 : 1.0)));
  if (copier_.awaits_gpu()) longest = std::min<Duration>(longest, poll_period(100us));
  joined_.doorbell(0)->wait(longest, std::array{parts_changed_.fd()});
}

void Joiner::explain(std::size_t relay, Matcher::Cause cause) const {
  constexpr std::array kWhy{
      "came after its frame had gone, and was dropped; raise the join's timeout, or `capacity` if "
      "that relay trails the others by more than half of it",
      "was dropped, as its time does not show which turn of the counter or which run it belongs "
      "to; synchronise the hosts' clocks, widen the id, or pause longer between runs",
      "was dropped, as no other relay had its id at about that time; check that the relays number "
      "the same exposures alike, and that no module has restarted alone",
      "was dropped, as its id is far from those before and after it",
      "waits for the others to restart, as its restart count is higher; restart them together",
      "was joined by id and restart count with one that is older by more than the join's timeout; "
      "unless its producer is only slow, it has missed a run and the joined frames mix two runs, "
      "so "
      "restart the producers together, or give them ids that never repeat"};
  logger_(log::Level::warning, "a part from {} {}", relays_[relay].name,
          kWhy.at(static_cast<std::size_t>(cause)));
}

}  // namespace headrace
