#include "source/relay/relay_feed.hpp"

#include <fmt/ranges.h>

#include <algorithm>
#include <utility>

#include "compute/element.hpp"
#include "core/fail.hpp"
#include "transport/batch/batch.hpp"

namespace headrace {
namespace {

// After a stop, the frames in flight are taken for at most this long.
constexpr Duration kLeavingTime = 2s;

std::string type_text(const ArrayType& type) {
  return fmt::format("[{}] {}", fmt::join(type.shape, ", "), name_of(type.dtype));
}

std::string stream_text(const StreamInfo& stream) {
  return fmt::format("{}{}{} with the fields [{}] after {} stage(s)",
                     stream.sparse ? "sparse " : "", type_text({stream.dtype, stream.shape}),
                     stream.marks_invalid ? ", some invalid," : "", fmt::join(stream.fields, ", "),
                     stream.stages.size());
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
}

void RelayFeed::check(const Batch& batch) {
  const StreamInfo& planned = options_.stream;
  const StreamInfo& given = batch.stream();
  const bool messages = given.varies && !given.sparse;
  if (messages) {
    const std::vector<Part>& parts = batch.frames().front().parts;
    const ArrayType type{planned.dtype, planned.shape};
    if (parts.size() != 1 || parts.front() != Part{0, type}) {
      fail("message {} is not one array of {}, as `frame` says; correct that, or the publisher",
           batch.frames().front().id, type_text(type));
    }
  }
  if (checked_ == given) return;
  checked_ = given;
  const bool late_fields = planned.fields.empty() && !given.fields.empty();
  const bool same_frames =
      messages || (given.dtype == planned.dtype && given.shape == planned.shape &&
                   given.sparse == planned.sparse);
  // NaN is invalid in any stream, and a publisher may announce it only with its first frames.
  const bool same_marks =
      given.marks_invalid == planned.marks_invalid || !is_integer(planned.dtype);
  if (!same_frames || !same_marks || given.stages != planned.stages ||
      (given.fields != planned.fields && !late_fields)) {
    fail("the source's stream has changed from {} to {}; restart this relay to plan for it",
         stream_text(planned), stream_text(given));
  }
  if (late_fields) {
    log_(log::Level::warning,
         "the fields {} are left out, as the source named them after this relay had started; "
         "declare them with the publisher's `fields`",
         fmt::join(given.fields, ", "));
  }
}

void RelayFeed::continue_restarts(std::uint64_t relay_id, std::vector<FrameInfo>& frames) {
  if (std::exchange(relay_id_, relay_id).value_or(relay_id) != relay_id)
    restarts_offset_ = last_restarts_ + 1 - frames.front().restarts;
  for (FrameInfo& frame : frames) frame.restarts += restarts_offset_;
  last_restarts_ = frames.back().restarts;
}

std::optional<FrameBurst> RelayFeed::read(Duration timeout) {
  if (!subscriber_) return std::nullopt;
  if (stopping() && !leaving_deadline_) {
    subscriber_->leave();
    leaving_deadline_ = now() + kLeavingTime;
  }
  std::optional<Batch> next = subscriber_->next(timeout);
  if (!next) return std::nullopt;
  const auto batch = std::make_shared<const Batch>(std::move(*next));
  check(*batch);
  FrameBurst burst{{batch, batch->data()},
                   {batch->frames().begin(), batch->frames().end()},
                   gaps_before_each(*batch)};
  for (FrameInfo& frame : burst.frames) {
    if (!options_.stream.sparse) frame.parts.clear();
    frame.fields.resize(options_.stream.fields.size());
  }
  for (std::uint64_t& lost : burst.lost_before)
    lost = lost_before_last_ = std::max(lost, lost_before_last_);
  if (!Batch::State::of(*batch).meta.empty()) {
    for (std::size_t i = 0; i < batch->size(); ++i) burst.meta.emplace_back(batch->meta(i));
  }
  continue_restarts(batch->relay_id(), burst.frames);
  return burst;
}

bool RelayFeed::ended() const {
  return !subscriber_ || subscriber_->ended() || (leaving_deadline_ && now() >= *leaving_deadline_);
}

std::uint64_t RelayFeed::lost() const { return subscriber_ ? subscriber_->report().gaps : 0; }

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
