#include "transport/publish/consumer_link.hpp"

#include <algorithm>
#include <array>
#include <utility>

#include "core/compressed_frame.hpp"
#include "core/fail.hpp"
#include "core/units.hpp"
#include "memory/trace.hpp"
#include "transport/path/path.hpp"
#include "transport/path/path_diagnosis.hpp"
#include "transport/publish/acceptor.hpp"
#include "transport/publish/user_buffers.hpp"
#include "transport/ucx/capabilities.hpp"
#include "transport/ucx/pool_contexts.hpp"
#include "transport/wire/meta.hpp"

namespace headrace {
namespace {

using protocol::kLargestTransfer;

// UCX prefers to copy smaller transfers, so they say nothing about the path.
constexpr std::uint64_t kSmallestProbe = kMiB;
// A consumer that has to connect again gets this long to take the batches that it has been sent.
constexpr Duration kTimeToTakeBatches = 5s;

std::vector<Rail> loopback_rails() { return {{"tcp", "lo"}}; }

std::vector<FrameInfo> without_fields(std::span<const FrameInfo> frames) {
  std::vector<FrameInfo> bare;
  bare.reserve(frames.size());
  for (const FrameInfo& one : frames)
    bare.push_back({one.id, one.restarts, one.received, one.size, one.parts, one.missing});
  return bare;
}

/// A consumer that knows no compression would look for the missing ranges in the chunk. An empty
/// range still marks the frame as incomplete.
std::vector<FrameInfo> without_places_of_losses(std::span<const FrameInfo> frames) {
  std::vector<FrameInfo> vague(frames.begin(), frames.end());
  for (FrameInfo& frame : vague) frame.missing.assign(frame.complete() ? 0 : 1, {});
  return vague;
}

}  // namespace

ConsumerLink::ConsumerLink(Admitted admitted, HubState& state, Acceptor& acceptor)
    : shared_(state),
      acceptor_(acceptor),
      channel_(std::move(admitted.channel)),
      join_(std::move(admitted.join)),
      name_(std::move(admitted.name)) {}

ConsumerLink::~ConsumerLink() {
  // This comes before `copies_` frees its leases, so the consumer drops what it copies after that.
  if (liveness_) liveness_->revoke();
  shared_.pool.retire(reserved_, credit_.pinned(), join_.liveness);
  acceptor_.close_channel(std::move(channel_), refusal_.has_value());
}

void ConsumerLink::welcome(const EventPosition& position) {
  protocol::Welcome welcome{shared_.relay, shared_.restarts};
  shared_.description.fill(welcome, join_.place);
  welcome.stream.stages = position.change ? position.change->stages : shared_.stream.stages;
  events_ = EventCursor(position.change);
  welcomed_with_ = {welcome.stream.fields, welcome.stream.marks_invalid, welcome.origin};
  welcome.low_latency = shared_.low_latency;
  welcome.limits_batches = true;
  welcome.announced = shared_.announced.get();
  channel_->speak(join_.version);
  if (shared_.replies != nullptr && join_.version >= protocol::kVersionWithReplies) {
    replies_.emplace(*channel_, *shared_.replies);
    const Buffer& pool = shared_.pool.frames().buffer();
    welcome.reply_room = pool.size();
    welcome.replies_to_device = pool.kind() == MemoryKind::device;
  }
  if (LivenessSocket::is_alive(join_.liveness)) {
    try {
      welcome.liveness = liveness_.emplace().name();
    } catch (const Error& error) {  // Descriptors may come free again.
      return refuse({error.what(), true});
    }
    welcome.pool = channel_->pool().key;
    if (!join_.worker.empty()) channel_->watch(join_.liveness);
  }
  channel_->send(welcome);
}

void ConsumerLink::start() {
  state_ = State::streaming;
  if (path_.transport == "shm" && channel_->data_connections().carry(kLargestTransfer)) {
    path_.transport = "tcp";
    path_.rails = loopback_rails();
  }
  if (path_.transport == "tcp") path_.protocol = channel_->data_connections().describe();
  channel_->send(path_);
}

void ConsumerLink::refuse(const protocol::Refusal& refusal) {
  if (gone()) return;
  channel_->send(refusal);
  refusal_ = refusal;
}

void ConsumerLink::refuse_violation(std::string_view violation) {
  refuse({fmt::format("it broke the protocol: {}", violation)});
}

bool ConsumerLink::progress(Time time) {
  const bool worked =
      channel_->progress(time, joined() ? protocol::kSilence : protocol::kJoiningDeadline);
  for (const protocol::Message& message : channel_->take_messages()) {
    if (!refusal_) std::visit([&](const auto& content) { handle(content); }, message);
  }
  if (const auto& violation = channel_->violation()) refuse_violation(*violation);
  for (const std::string& probe : channel_->take_probes()) {
    protocol::Path path = path_from_probe(probe);
    if (staging_) path.movement = Movement::staged;
    path.why_copy = why_copy_;
    diagnose_path(path, {channel_->pool().capabilities, join_.capabilities, liveness_.has_value(),
                         shared_.pool.key().memory, join_.memory, why_unmapped_});
    // The report keeps the slowest path that frames have taken.
    if (path_.why_copy.empty() || (info_of(path_).zero_copy() && !info_of(path).zero_copy()))
      learn_path(std::move(path));
  }
  if (!joined() && time - arrived_ > protocol::kJoiningDeadline) {
    refuse({fmt::format("it was not ready within {} s", protocol::kJoiningDeadline / 1s), true});
  }
  return receive_replies(time) || worked;
}

void ConsumerLink::handle(const protocol::Reply& reply) {
  if (!replies_ || !credit_.holds(reply.sequence) || !replies_->expect(reply))
    refuse_violation("a reply is malformed or unexpected");
}

bool ConsumerLink::receive_replies(Time time) try {
  if (!replies_ || refusal_) return false;
  const bool worked = replies_->progress(time);
  if (replies_->stalled_for(time) > 2s && stall_warning_.due(time)) {
    warning_ =
        "has replies that wait for room; take and release earlier replies, or enlarge the pool";
  }
  return worked;
} catch (const std::exception& error) {  // The other consumers can go on.
  refuse({"its reply cannot be received: " + message_of(error), true});
  return true;
}

bool ConsumerLink::should_probe(const ucx::Registration& memory, bool from_user,
                                std::uint64_t bytes) {
  bool& probed_kind = memory.is_host() ? probed_user_host_ : probed_user_device_;
  const bool first_of_kind =
      from_user && bytes >= kSmallestProbe && !std::exchange(probed_kind, true);
  return !std::exchange(probed_, true) || first_of_kind;
}

void ConsumerLink::learn_path(protocol::Path path) {
  path_ = std::move(path);
  path_changed_ = true;
  for (const Require require : {require_, shared_.require}) {
    if (const auto why = shortfall(path_, require)) return refuse({*why});
  }
  if (joined()) {
    channel_->send(path_);
  } else {
    state_ = State::ready;
    if (path_.transport == "tcp") offer_data_connections(path_.rails);
    // One thread's copies through UCX's shared-memory queue are several times slower than data
    // connections over loopback.
    if (path_.transport == "shm" && path_.movement == Movement::staged)
      offer_data_connections(loopback_rails());
  }
}

void ConsumerLink::offer_data_connections(const std::vector<Rail>& rails) {
  const PoolContext& pool = channel_->pool();
  const auto has_cuda_ipc = [](const auto& end) { return !devices_of(end, "cuda_ipc").empty(); };
  // The probe of a pool in host memory does not show how a publisher's own device buffers travel.
  if (liveness_ && join_.memory == MemoryKind::device && pool.registration.is_host() &&
      shared_.whole_slots && has_cuda_ipc(pool.capabilities) && has_cuda_ipc(join_.capabilities)) {
    return channel_->data_connections().forgo("buffers in device memory can take CUDA IPC");
  }
  if (const auto ports = channel_->data_connections().listen(rails, pool.context.network().v6,
                                                             shared_.low_latency))
    channel_->send(*ports);
}

protocol::Terms ConsumerLink::terms_for(const protocol::Grant& grant) const {
  const std::uint64_t frame_bytes = shared_.stream.frame_bytes();
  protocol::Terms terms{grant.frames, grant.bytes, grant.why_copy.substr(0, 256)};
  std::ranges::replace_if(terms.why_copy, [](char letter) { return letter < ' '; }, '?');
  if (liveness_ && channel_->pool().key.remote_key.empty())
    terms.why_copy = "the relay's TCP devices have all come or gone since it started; restart it";
  const auto limit_to = [&](std::uint64_t bytes) {
    if (frame_bytes > 0) terms.frames = std::min(terms.frames, bytes / frame_bytes);
    terms.bytes = frame_bytes > 0 ? terms.frames * frame_bytes : bytes;
  };
  limit_to(grant.bytes);
  if (!terms.why_copy.empty()) return terms;

  // A default capacity takes a third of what is unreserved, so that later consumers find room too.
  const std::uint64_t free = shared_.pool.unreserved();
  const std::uint64_t wanted =
      grant.flexible ? std::min(terms.bytes, std::max(free / 3, 2 * shared_.batch_bytes))
                     : terms.bytes;
  if (wanted <= free) {
    limit_to(wanted);
  } else {
    terms.why_copy = fmt::format(
        "the consumer would hold {} of the relay's pool, which has {} to spare (raise output.pool, "
        "or lower "
        "--capacity)",
        format_size(wanted), format_size(free));
  }
  return terms;
}

void ConsumerLink::handle(const protocol::Grant& grant) {
  if (state_ != State::welcomed) return refuse_violation("a second grant");
  if (grant.frames == 0 || grant.frames > protocol::kMaxCapacity ||
      grant.bytes < std::max<std::uint64_t>(shared_.stream.frame_bytes(), 1) ||
      grant.bytes > protocol::kMaxCapacityBytes) {
    return refuse_violation(
        fmt::format("a grant of {} frames in {} bytes", grant.frames, grant.bytes));
  }
  if (grant.why_copy.empty() && !liveness_)
    return refuse_violation("it claims to have mapped the pool");
  const protocol::Terms terms = terms_for(grant);
  credit_ = Credit(grant, terms, shared_.stream.varies);
  flexible_ = grant.flexible;
  keeps_batches_ = grant.keeps_batches;
  largest_batch_ = keeps_batches_ ? std::max<std::uint64_t>(terms.frames / 2, 1) : UINT64_MAX;
  if (grant.largest_batch > 0) largest_batch_ = std::min(largest_batch_, grant.largest_batch);
  // To an older consumer, compressed frames are messages, which come one at a time.
  strips_missing_ = is_compressed(shared_.stream) && !join_.reads_events;
  if (strips_missing_) largest_batch_ = 1;
  require_ = grant.require;
  why_copy_ = terms.why_copy;
  state_ = State::probing;
  channel_->send(terms);
  const Buffer& pool = shared_.pool.frames().buffer();
  if (terms.why_copy.empty()) {
    // Each frame that the consumer holds may keep a different slot from being reused.
    const std::uint64_t scattered = shared_.whole_slots ? terms.frames * shared_.batch_bytes : 0;
    reserved_ = std::max(terms.bytes, std::min(scattered, shared_.pool.unreserved() / 3));
    shared_.pool.reserve(reserved_);
    return learn_path(path_in_place(pool.kind()));
  }
  // The probe is as large as a batch, because UCX chooses its protocol by size. It also makes UCX
  // map the memory before the first frame needs it.
  probe_bytes_ = std::min({terms.bytes, shared_.batch_bytes, kLargestTransfer});
  const PoolContext& served = channel_->pool();
  if (!grant.copies_itself || !liveness_ || !may_share(pool.kind(), served.capabilities) ||
      !may_share(pool.kind(), join_.capabilities)) {
    return send_probe();
  }
  state_ = State::offered;
  channel_->send(protocol::CopyOffer{served.key});
}

void ConsumerLink::handle(const protocol::CopyAnswer& answer) {
  if (state_ != State::offered) return refuse_violation("an answer to no offer");
  state_ = State::probing;
  why_unmapped_ = protocol::printable(answer.why_not.substr(0, 256));
  if (!why_unmapped_.empty()) return send_probe();
  copies_itself_ = true;
  protocol::Path path = path_from_pool(shared_.pool.key().memory, join_.memory);
  path.why_copy = why_copy_;
  learn_path(std::move(path));
}

void ConsumerLink::send_probe() {
  send_transfer(protocol::kProbe, shared_.pool.frames().buffer().bytes().first(probe_bytes_),
                channel_->pool().registration, nullptr, true);
  probed_ = true;
}

void ConsumerLink::handle(const protocol::Release& release) {
  const Time time = now();
  for (const std::uint64_t sequence : release.sequences) {
    const auto released = credit_.release(sequence);
    if (!released) return refuse_violation("it gave back a batch that it does not hold");
    if (replies_) replies_->forget(sequence, release.fate);
    shared_.turnaround.add(time - released->spent, released->frames);
    constexpr std::array kFates{&GroupCounts::delivered, &GroupCounts::declined,
                                &GroupCounts::skipped};
    released_.*kFates.at(static_cast<std::size_t>(release.fate)) += released->frames;
  }
}

void ConsumerLink::handle(const protocol::Ask& ask) { asked_after_ = ask.sequence; }

void ConsumerLink::handle(const protocol::Goodbye& goodbye) {
  said_goodbye_ = true;
  released_.delivered += credit_.confirm(goodbye.handed_out);
  channel_->send(protocol::Goodbye{});
}

void ConsumerLink::handle(const protocol::EventsTaken& taken) {
  if (taken.weight > event_weight_sent_) return refuse_violation("it took events that never went");
  event_weight_taken_ = std::max(event_weight_taken_, taken.weight);
}

bool ConsumerLink::catch_up(const EventPosition& goal, std::uint64_t lost_to_group, Time time,
                            bool last) {
  if (!streaming()) return false;
  if (!join_.reads_events && goal.change != events_.told().change) {
    if (!last) ask_to_return(time);
    return false;
  }
  while (!events_.has_reached(goal)) {
    if (event_weight_sent_ - event_weight_taken_ >= protocol::kMostEventWeight && !last)
      return false;
    for (const SharedLoggedEvent& event : events_.advance(shared_.events, goal)) {
      if (join_.reads_events) send_event(*event, lost_to_group);
    }
  }
  return true;
}

void ConsumerLink::send_begin(std::uint64_t lost_to_group) {
  if (const auto lost = std::exchange(lost_at_joining_, std::nullopt); lost && sequence_ == 0)
    channel_->send(protocol::Begin{*lost + lost_to_group});
}

void ConsumerLink::send_event(const LoggedEvent& event, std::uint64_t lost_to_group) {
  send_begin(lost_to_group);
  // A consumer that has asked for a batch still wants one.
  if (starved()) asked_after_ = sequence_ + 1;
  event_weight_sent_ += protocol::weight_of_event(event.json);
  channel_->send(protocol::Event{++sequence_, event.lost_before + lost_to_group,
                                 events_.take_missed(), event.json});
}

void ConsumerLink::ask_to_return(Time time) {
  const Time since = outdated_since_.value_or(time);
  outdated_since_ = since;
  // A refusal makes the consumer drop what is in flight.
  if (credit_.held_frames() > 0 && !starved() && time - since < kTimeToTakeBatches) return;
  if (starved()) released_.delivered += credit_.confirm(sequence_);
  will_return_ = true;
  refuse(
      {"the stages' values have changed, which a consumer of release 0.1 learns only by "
       "connecting again",
       true});
}

void ConsumerLink::collect_released(GroupCounts& counts) {
  counts.delivered += released_.delivered;
  counts.declined += released_.declined;
  counts.skipped += released_.skipped;
  released_ = {};
}

Credit::Room ConsumerLink::room_for(const OutgoingBatch& outgoing, FrameSpan wanted,
                                    Time time) const {
  if (!streaming()) return {};
  wanted = wanted.first(largest_batch_);
  bool in_place = reserved_ > 0 && !outgoing.user_buffers;
  // A run of frames may begin in the middle of a slot, so one extra slot is allowed.
  if (in_place &&
      in_place_.exceeds(outgoing, reserved_ + outgoing.batch->memory.range().size - 1)) {
    const bool may_copy = keeps_batches_ && credit_.held_batches() == 1;
    if (!starved() || (flexible_ && !shared_.stream.varies && !may_copy)) return {.full = true};
    // The consumer is waiting for capacity that it was promised, so it gets a copy.
    in_place = false;
  }
  const Credit::Room room = credit_.room_for(wanted, in_place, starved());
  // A frozen consumer must not tie up the pool with transfers that never complete.
  const std::uint64_t most_in_flight =
      staging_ ? std::min(shared_.max_in_flight, HostStaging::kMostInFlight)
               : shared_.max_in_flight;
  const bool congested = room.where != protocol::Where::pool &&
                         (channel_->bytes_in_flight() + copies_.bytes() > most_in_flight ||
                          in_flight_.exceeds(outgoing, shared_.max_in_flight));
  // Sending into every small gap as it opens would reduce a busy stream to one frame per batch.
  const bool too_small = 2 * room.frames < std::min(wanted.size(), credit_.frames());
  return !room.full && (congested || (too_small && time - last_sent_ < 1ms)) ? Credit::Room{}
                                                                             : room;
}

void ConsumerLink::send_full() {
  const protocol::Full full{sequence_, credit_.held_batches()};
  if (keeps_batches_ && starved() && full.held_batches > 0 &&
      std::exchange(last_full_sent_, full) != full)
    channel_->send(full);
}

void ConsumerLink::send(const OutgoingBatch& outgoing, std::size_t first, const Credit::Room& room,
                        std::uint64_t lost_to_group, Time time) {
  const TraceRange range("send");
  const FrameBatch& batch = *outgoing.batch;
  const std::span frames = std::span(batch.frames).subspan(first, room.frames);
  const ByteRange part{FrameSpan(batch.frames).first(first).bytes(), FrameSpan(frames).bytes()};
  const bool in_place = room.where == protocol::Where::pool;
  protocol::NoticeView notice{
      ++sequence_,
      room.where,
      in_place ? batch.memory.range().offset + part.offset : room.buffer_range.offset,
      batch.lost_before[first] + lost_to_group,
      batch.lost_before[first + room.frames - 1] + lost_to_group,
      frames,
      transfers_ + 1};
  attach(outgoing, first, notice);
  if (sequence_ == 1) attach_update(notice);
  std::vector<FrameInfo> bare;
  if (strips_fields_) notice.frames = bare = without_fields(frames);
  if (strips_missing_) notice.frames = bare = without_places_of_losses(notice.frames);
  last_sent_ = time;
  credit_.spend(sequence_, room, part.size, meta_bytes(notice.meta),
                in_place ? in_place_.keep(outgoing, part) : nullptr, time);
  if (in_place || part.size == 0) return channel_->send(notice);

  if (copies_itself_ && !outgoing.user_buffers) {
    notice.source = batch.memory.range().offset + part.offset;
    copies_.begin(sequence_, part.size, in_flight_.keep(outgoing, part));
  } else {
    send_transfers(outgoing, part, notice);
  }
  channel_->send(notice);
  if (why_copy_.empty()) {
    why_copy_ =
        outgoing.user_buffers
            ? "the publisher sends from buffers outside its pool"
            : "they do not fit the consumer's share of the pool (raise the publisher's pool_bytes)";
  }
}

void ConsumerLink::attach(const OutgoingBatch& outgoing, std::size_t first,
                          protocol::NoticeView& notice) {
  if (join_.version >= protocol::kVersionWithReplies) {
    notice.meta = meta_of_frames(outgoing.batch->meta, first, notice.frames.size());
    notice.awaits_reply = replies_ && (outgoing.request || shared_.replies->expects_all());
    if (outgoing.request && replies_) replies_->await(notice.sequence, outgoing.request);
    return;
  }
  if (outgoing.request)
    outgoing.request->explain("its consumer speaks protocol version 1; upgrade it");
  if (!outgoing.batch->meta.empty() && !std::exchange(warned_of_version_, true))
    warning_ = "speaks protocol version 1, so it gets the arrays without their meta; upgrade it";
}

void ConsumerLink::attach_update(protocol::NoticeView& notice) {
  protocol::StreamUpdate update = shared_.description.update();
  if (update == welcomed_with_) return;
  if (join_.reads_updates) return notice.update.push_back(std::move(update));
  // Declared fields never change, so this consumer was told of none.
  strips_fields_ = update.fields != welcomed_with_.fields;
  if (strips_fields_) {
    warning_ =
        "is too old to learn of fields after it has joined, so it gets the frames without them; "
        "upgrade it, or declare the publisher's `fields`";
  }
}

void ConsumerLink::send_transfers(const OutgoingBatch& outgoing, ByteRange part,
                                  protocol::NoticeView& notice) {
  const auto transfer = [&](std::uint64_t offset, Bytes bytes, const ucx::Registration& memory,
                            const std::shared_ptr<const void>& owner) {
    for (std::uint64_t done = 0; done < bytes.size(); done += kLargestTransfer) {
      const std::uint64_t size = std::min(kLargestTransfer, bytes.size() - done);
      notice.transfers.push_back({offset + done, size});
      send_transfer(++transfers_, bytes.subspan(done, size), memory, owner,
                    should_probe(memory, outgoing.user_buffers != nullptr, size));
    }
  };
  if (outgoing.user_buffers) {
    for (const UserBuffers::Segment& segment : outgoing.user_buffers->segments) {
      transfer(segment.offset, segment.bytes, segment.registration, outgoing.user_buffers);
    }
  } else {
    transfer(0, {outgoing.batch->memory.data() + part.offset, part.size},
             channel_->pool().registration, in_flight_.keep(outgoing, part));
  }
}

void ConsumerLink::send_transfer(std::uint64_t number, Bytes bytes, const ucx::Registration& memory,
                                 std::shared_ptr<const void> owner, bool probe) {
  const bool needs_host =
      !join_.capabilities.cuda || (liveness_ && join_.memory != MemoryKind::device);
  // Data connections stage on threads of their own.
  if (memory.is_host() || !needs_host || channel_->data_connections().carry(bytes.size()))
    return channel_->send_bulk(number, bytes, memory, std::move(owner), probe);
  if (!staging_) staging_.emplace();
  try {
    const auto staged = staging_->stage(channel_->pool().context, bytes);
    channel_->send_bulk(number, staged->buffer.bytes().first(bytes.size()), staged->registration,
                        staged, probe);
  } catch (const Error& error) {  // The other consumers can go on.
    channel_->fail(error.what());
  }
}

void ConsumerLink::end(std::uint64_t lost, const std::string& failure) {
  if (failure.empty() || join_.reads_failures || !shared_.cut_short) {
    state_ = State::ended;
    channel_->send(protocol::End{sequence_, lost, protocol::printable(failure)});
  } else if (credit_.held_frames() == 0 || starved()) {
    // An older consumer would take any End for a normal one, and a final Refusal would cost it its
    // other relays too. This one makes it drop what is in flight, so that has to arrive first.
    refuse({.reason = "the relay failed: " + protocol::printable(failure),
            .retry = true,
            .failed = true});
  }
}

}  // namespace headrace
