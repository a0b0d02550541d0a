#include "source/relay/relay_feed.hpp"

#include <fmt/ranges.h>

#include <algorithm>
#include <thread>
#include <utility>
#include <variant>

#include "core/compressed_frame.hpp"
#include "core/fail.hpp"
#include "core/invalid_value.hpp"
#include "transport/batch/batch.hpp"

namespace headrace {
namespace {

// After a stop, the frames in flight are taken for at most this long.
constexpr Duration kLeavingTime = 2s;
// The relay waits this long to be admitted upstream before it says `ready` anyway.
constexpr Duration kAdmissionTime = 5s;
constexpr long kMostQueuedEvents = 64;

std::string type_text(const ArrayType& type) {
  return fmt::format("[{}] {}", fmt::join(type.shape, ", "), name_of(type.dtype));
}

/// NaN is invalid in any stream, and a publisher may announce it only with its first frames.
std::string stream_text(const StreamInfo& stream) {
  return fmt::format(
      "{}{}{}{}", stream.sparse ? "sparse " : "", is_compressed(stream) ? "compressed " : "",
      type_text({stream.dtype, stream.shape}),
      stream.marks_invalid && !has_nan(stream.dtype) ? " with an invalid value" : "");
}

std::string stages_text(const std::vector<StageInfo>& stages) {
  std::string text;
  for (const StageInfo& stage : stages) text += fmt::format(" {} {}", stage.type, stage.parameters);
  return "[" + text.substr(text.empty() ? 0 : 1) + "]";
}

bool have_same_types(const std::vector<StageInfo>& some, const std::vector<StageInfo>& others) {
  return std::ranges::equal(some, others, {}, &StageInfo::type, &StageInfo::type);
}

}  // namespace

RelayFeed::RelayFeed(Options options, const FrameFeedContext& context)
    : options_(std::move(options)), low_latency_(context.low_latency), log_(context.log) {
  SubscriberOptions& subscriber = options_.subscriber;
  subscriber.memory = context.memory;
  subscriber.gpu = context.gpu.value_or(0);
  subscriber.capacity_bytes = context.ring_bytes.value_or(0);
  subscriber.log = [log = log_](std::string_view line) { log.add(line); };
}

void RelayFeed::open() {
  subscriber_.emplace(options_.addresses, options_.subscriber, options_.modes);
  if (low_latency_) subscriber_->set_low_latency(true);
  // `ready` promises that frames from now on are seen, so the relays must first admit this one.
  const auto awaits = [&](std::size_t relay) {
    return subscriber_->report().relays.at(relay).capacity == 0 && !subscriber_->relay_ended(relay);
  };
  for (const Time deadline = now() + kAdmissionTime;
       std::ranges::any_of(options_.running, awaits);) {
    if (now() >= deadline) {
      return log_(log::Level::warning,
                  "the source has not admitted this relay yet, so its first frames may be missed");
    }
    std::this_thread::sleep_for(2ms);
  }
}

void RelayFeed::check(const Batch& batch) {
  if (has_messages(batch.stream())) {
    const std::vector<Part>& parts = Batch::State::of(batch).frames.front().parts;
    const ArrayType type{options_.stream.dtype, options_.stream.shape};
    if (parts.size() != 1 || parts.front() != Part{0, type}) {
      fail("message {} is not one array of {}, as `frame` says; correct that, or the publisher",
           batch.frames().front().id, type_text(type));
    }
  }
  const std::shared_ptr<ConnectionState>& connection = Batch::State::of(batch).connection;
  if (connection_.lock() != connection) check_stream(batch);
}

void RelayFeed::check_stream(const Batch& batch) {
  const StreamInfo& planned = options_.stream;
  const StreamInfo& given = batch.stream();
  const auto need = [](bool same, std::string_view what, const auto& before, const auto& now) {
    if (same) return;
    fail("the source's {} changed from {} to {}; restart this relay to plan for that", what, before,
         now);
  };
  if (!has_messages(given)) {
    const std::string before = stream_text(planned);
    const std::string now = stream_text(given);
    need(before == now, "frames have", before, now);
  }
  // Joined modules each have their own calibration, and any of them may describe the stream. A
  // relay's values may change while it runs, but its successor must not bring new ones unnoticed.
  const bool replaced = relay_id_ != 0 && relay_id_ != batch.relay_id();
  const bool known = given.stages == planned.stages || given.stages == stages_;
  need(known || (!replaced && have_same_types(given.stages, planned.stages)) || options_.modes.join,
       "stages have", stages_text(stages_), stages_text(given.stages));
  need(given.fields == planned.fields || planned.fields.empty(), "fields have", planned.fields,
       given.fields);
  if (given.fields != planned.fields && !std::exchange(warned_of_fields_, true)) {
    log_(log::Level::warning,
         "the fields {} are left out, as the source named them after this relay had started; "
         "declare them with the publisher's `fields`",
         fmt::join(given.fields, ", "));
  }
  const StreamOrigin& before = options_.origin;
  const StreamOrigin now = Batch::State::of(batch).connection->origin.value_or(before);
  if (now.id_step != before.id_step || now.lists_high_gain != before.lists_high_gain) {
    log_(log::Level::warning,
         "the source's layout has changed, but shards, joins and gain modes still follow the old "
         "one; restart this relay");
  }
}

void RelayFeed::continue_counts(const Batch& batch, FrameBurst& burst) {
  const std::shared_ptr<ConnectionState>& connection = Batch::State::of(batch).connection;
  bool reconnected = std::exchange(connection_, connection).lock() != connection;
  const bool replaced = std::exchange(relay_id_, batch.relay_id()) != batch.relay_id();
  const std::uint64_t step = options_.origin.id_step;
  for (std::size_t i = 0; i < burst.frames.size(); ++i) {
    const std::uint64_t gaps = std::max(burst.lost_before[i], gaps_);
    std::uint64_t gap = gaps - std::exchange(gaps_, gaps);
    const std::uint64_t rise = restarts_.follow(burst.frames[i]);
    // The ids know better across a break. A new relay cannot count what it never saw, and the old
    // one counts the frames that came here but were not confirmed in time.
    if (std::exchange(reconnected, false) && rise > 0 && step > 0) {
      const std::uint64_t skipped = std::max<std::uint64_t>(rise / step, 1) - 1;
      gap = replaced ? skipped : std::min(gap, skipped);
    }
    burst.lost_before[i] = lost_ += gap;
  }
}

std::optional<FrameBurst> RelayFeed::read(Duration timeout) {
  if (!subscriber_) return std::nullopt;
  if (stopping() && !leaving_deadline_) {
    subscriber_->leave();
    leaving_deadline_ = now() + kLeavingTime;
  }
  if (queued_events_.use_count() > kMostQueuedEvents) {
    std::this_thread::sleep_for(std::min<Duration>(timeout, 1ms));
    return std::nullopt;
  }
  auto next = subscriber_->receive(timeout);
  if (!next) return std::nullopt;
  if (Batch* const batch = std::get_if<Batch>(&*next)) return burst_of(std::move(*batch));
  return burst_of(std::get<RelayEvent>(*next));
}

void RelayFeed::pass_values_on(const std::vector<StageInfo>& stages, FrameBurst& burst) {
  if (stages == stages_ || !have_same_types(stages, stages_)) return;
  stages_ = stages;
  burst.events.push_back(
      {.kind = StreamEvent::Kind::change, .stages = stages, .lost_before = lost_});
}

std::optional<FrameBurst> RelayFeed::burst_of(const RelayEvent& heard) {
  if (heard.missed() > 0) {
    log_(log::Level::warning,
         "{} events are left out, as this relay fell too far behind its source", heard.missed());
  }
  StreamEvent event = RelayEvent::State::of(heard).event;
  const std::uint64_t gaps = std::max(event.lost_before, gaps_);
  lost_ += gaps - std::exchange(gaps_, gaps);
  FrameBurst burst{queued_events_};
  if (event.kind == StreamEvent::Kind::change) {
    pass_values_on(event.stages, burst);
  } else {
    // A file that the start opens must be described with the values that its frames will have.
    if (relay_id_ == 0) pass_values_on(RelayEvent::State::of(heard).stream->stages, burst);
    event.lost_before = lost_;
    burst.events.push_back(std::move(event));
  }
  return burst.events.empty() ? std::nullopt : std::optional(std::move(burst));
}

FrameBurst RelayFeed::burst_of(Batch arrived) {
  const auto batch = std::make_shared<const Batch>(std::move(arrived));
  check(*batch);
  FrameBurst burst{{batch, batch->data()},
                   {batch->frames().begin(), batch->frames().end()},
                   gaps_before_each(*batch)};
  for (FrameInfo& frame : burst.frames) {
    if (!options_.stream.varies) frame.parts.clear();
    frame.fields.resize(options_.stream.fields.size());
  }
  if (!Batch::State::of(*batch).meta.empty()) {
    for (std::size_t i = 0; i < batch->size(); ++i) burst.meta.emplace_back(batch->meta(i));
  }
  pass_values_on(batch->stream().stages, burst);
  continue_counts(*batch, burst);
  return burst;
}

bool RelayFeed::ended() const {
  return !subscriber_ || subscriber_->ended() || (leaving_deadline_ && now() >= *leaving_deadline_);
}

std::uint64_t RelayFeed::lost() const {
  const std::uint64_t gaps = subscriber_ ? subscriber_->report().gaps : 0;
  return lost_ + gaps - std::min(gaps, gaps_);
}

std::vector<std::string> RelayFeed::notes() const {
  std::vector<std::string> notes;
  const auto counts = subscriber_ ? subscriber_->part_counts() : std::vector<PartCounts>();
  for (std::size_t relay = 0; relay < counts.size(); ++relay) {
    const PartCounts& parts = counts[relay];
    if (parts.absent + parts.late + parts.unmatched == 0) continue;
    notes.push_back(fmt::format(
        "{} frames lack the part from {}; of its parts, {} came late and {} fitted no frame",
        parts.absent, options_.addresses[relay], parts.late, parts.unmatched));
  }
  return notes;
}

}  // namespace headrace
