#include "transport/subscribe/batch_receiver.hpp"

#include <algorithm>
#include <utility>

#include "core/compressed_frame.hpp"
#include "core/fail.hpp"
#include "core/frame_span.hpp"
#include "core/headroom.hpp"
#include "core/units.hpp"
#include "transport/ucx/pool_mapping.hpp"
#include "transport/wire/message_layout.hpp"
#include "transport/wire/meta.hpp"

namespace headrace {
namespace {

using protocol::Where;

// Mapping the pool only adds speed, so it leaves this much address space to the program.
constexpr std::uint64_t kLeftAfterMapping = 256 * kMiB;

[[noreturn]] void fail_on_violation(std::string_view where) {
  fail("the relay broke the protocol in {}", where);
}

std::uint64_t bytes_of(const protocol::Notice& notice) { return FrameSpan(notice.frames).bytes(); }

bool in_order_within(const std::vector<ByteRange>& ranges, std::uint64_t bytes) {
  std::uint64_t end = 0;
  return std::ranges::all_of(ranges, [&](ByteRange range) {
    const bool inside = range.offset >= end && Wide{range.offset} + range.size <= bytes;
    end = range.offset + range.size;
    return inside;
  });
}

bool is_sparse_row(const FrameInfo& frame, const StreamInfo& stream) {
  if (frame.parts.size() != 2) return false;
  const ArrayType& indices = frame.parts[0].type;
  const ArrayType& values = frame.parts[1].type;
  return indices.dtype == DType::uint32 && values.dtype == stream.dtype &&
         indices.shape.size() == 1 && indices.shape == values.shape;
}

bool is_one_chunk(const FrameInfo& frame) {
  if (frame.parts.size() != 1) return false;
  const Part& part = frame.parts.front();
  return part.offset == 0 && part.type.dtype == DType::uint8 && part.type.shape.size() == 1;
}

bool are_frames_of(const StreamInfo& stream, std::span<const FrameInfo> frames) {
  const bool compressed = is_compressed(stream);
  if (has_messages(stream)) {
    return frames.size() == 1 && is_valid_message(frames.front()) &&
           in_order_within(frames.front().missing, frames.front().size);
  }
  const std::uint64_t dense_bytes = ArrayType{stream.dtype, stream.shape}.size_bytes();
  return !frames.empty() && std::ranges::all_of(frames, [&](const FrameInfo& frame) {
    if (!in_order_within(frame.missing, dense_bytes)) return false;
    if (!stream.varies) return frame.size == dense_bytes && frame.parts.empty();
    return (compressed ? is_one_chunk(frame) : is_sparse_row(frame, stream)) &&
           is_valid_message(frame);
  });
}

}  // namespace

BatchReceiver::BatchReceiver(Channel& channel, const ucx::Context& context,
                             const SubscriberOptions& options,
                             std::shared_ptr<ConnectionState> connection,
                             const protocol::Terms& terms, std::shared_ptr<std::byte> pool,
                             std::uint64_t pool_bytes)
    : channel_(channel),
      options_(options),
      connection_(std::move(connection)),
      capacity_bytes_(terms.bytes),
      pool_(std::move(pool)),
      pool_bytes_(pool_ ? pool_bytes : 0),
      receive_buffer_(context, options, terms.bytes) {}

std::string BatchReceiver::copy_from(const protocol::PoolKey& key, const std::string& liveness) {
  if (copier_ || begun_ > 0) fail_on_violation("its offer of a pool");
  try {
    // The consumer can do without the mapping, but not without its buffer, so that comes first.
    // Only a buffer that the GPU writes has to wait, since mapping chooses the GPU.
    const bool on_gpu = key.memory == MemoryKind::device;
    if (!on_gpu) receive_buffer_.prepare(false);
    if (const std::string lack = lack_of({0, key.size + kLeftAfterMapping}); !lack.empty())
      return lack;
    std::shared_ptr<std::byte> pool = map_pool_to_copy(channel_, key, options_.memory);
    if (on_gpu) receive_buffer_.prepare(true);
    copier_.emplace(std::move(pool), key, options_.memory, liveness);
    return {};
  } catch (const std::exception& error) {
    return message_of(error);
  }
}

void BatchReceiver::leave_offers_to(OfferQueue& offers, std::shared_ptr<Doorbell> doorbell) {
  offers_ = &offers;
  doorbell_ = std::move(doorbell);
}

void BatchReceiver::expect(protocol::Notice notice) {
  const bool from_pool =
      notice.where != Where::pool && notice.transfers.empty() && bytes_of(notice) > 0;
  const bool valid =
      are_frames_of(connection_->stream, notice.frames) &&
      is_meta_for(notice.meta, notice.frames.size()) &&
      in_order_within(notice.transfers, notice.where == Where::pool ? 0 : bytes_of(notice)) &&
      (notice.where != Where::pool || Wide{notice.offset} + bytes_of(notice) <= pool_bytes_) &&
      (!from_pool || (copier_ && Wide{notice.source} + bytes_of(notice) <= copier_->pool_bytes()));
  if (!valid || notice.update.size() > (notice.sequence == 1 ? 1 : 0))
    fail_on_violation("a batch's notice");
  enqueue({std::move(notice), from_pool});
}

void BatchReceiver::expect(protocol::Event event) {
  Incoming incoming{{.sequence = event.sequence, .lost_before_last = event.lost_before}};
  incoming.credit = {events_taken_.get(),
                     [taken = events_taken_, weight = protocol::weight_of_event(event.json)](
                         const void*) { *taken += weight; }};
  incoming.unparsed = std::move(event);
  enqueue(std::move(incoming));
}

void BatchReceiver::enqueue(Incoming incoming) {
  const std::uint64_t sequence = incoming.notice.sequence;
  if (sequence <= arrived_ || !incoming_.emplace(sequence, std::move(incoming)).second)
    fail_on_violation("a batch's notice");
}

std::shared_ptr<RelayEvent::State> BatchReceiver::admit_event(const protocol::Event& sent) {
  auto event = std::make_shared<RelayEvent::State>(StreamEvent::parse(sent.json),
                                                   connection_->relay, sent.missed);
  const StreamInfo& first = connection_->stream;
  if (event->event.kind == StreamEvent::Kind::change) {
    event->stream = with_stages(first, event->event.stages);
    if (is_compressed(*event->stream) != is_compressed(first))
      fail_on_violation("a change of values");
  } else {
    event->stream = context_.stream ? context_.stream : std::make_shared<const StreamInfo>(first);
  }
  event->origin = connection_->origin;
  context_.pass(event);
  return event;
}

void BatchReceiver::admit(Incoming& incoming) {
  if (const auto sent = std::exchange(incoming.unparsed, std::nullopt)) {
    incoming.event = admit_event(*sent);
    return;
  }
  incoming.context = context_;
  const protocol::Notice& notice = incoming.notice;
  StreamInfo& stream = connection_->stream;
  // No batch or offer shares the connection's state before the first notice, so it may change.
  for (const protocol::StreamUpdate& update : notice.update) {
    if (update.fields.size() > protocol::kMaxFieldsInAnUpdate) fail_on_violation("its fields");
    stream.fields = update.fields;
    stream.marks_invalid = update.marks_invalid;
    connection_->origin = StreamOrigin::parse(update.origin);
  }
  for (const FrameInfo& frame : notice.frames) {
    if (frame.fields.size() != stream.fields.size()) fail_on_violation("a batch's notice");
  }
  if (offers_ == nullptr) return;
  incoming.offer = std::make_shared<OfferQueue::Entry>(connection_, doorbell_, notice.frames,
                                                       notice.meta, context_);
  offers_->push(incoming.offer);
}

bool BatchReceiver::start_transfers() {
  if (const auto bytes = channel_.offered(protocol::kProbe)) {
    if (*bytes > capacity_bytes_ || begun_ > 0) fail_on_violation("its probe");
    const ReceiveBuffer::Allocation allocation = receive_buffer_.scratch(*bytes);
    channel_.receive_bulk(protocol::kProbe, allocation.data.get(), allocation.registration,
                          allocation.data);
  }
  // Large events and the user's `accept` and `allocate` may be slow, and heartbeats must not stop.
  const Time enough = now() + 50ms;
  bool left_some = false;
  for (auto next = incoming_.find(admitted_ + 1);
       next != incoming_.end() && next->first == admitted_ + 1 && !left_some; ++next) {
    admit(next->second);
    ++admitted_;
    left_some = next->second.event && now() > enough;
  }
  // UCX may reorder notices and transfers, so batches are started by their sequence numbers.
  for (auto next = incoming_.find(begun_ + 1); begun_ < admitted_ && start(next->second); ++next) {
    ++begun_;
    // Admitted events go on at once, or the reader would later have to finish them all in one step.
    if (!next->second.event && now() > enough) return true;
  }
  return left_some;
}

std::optional<Decision> BatchReceiver::decide(Incoming& incoming) {
  const protocol::Notice& notice = incoming.notice;
  if (!incoming.offer)
    return Decision::on(connection_->offer(notice.frames, notice.meta, incoming.context), options_);
  if (!incoming.offer->decided) return std::nullopt;
  return std::move(incoming.offer->decision);
}

void BatchReceiver::prepare(Incoming& incoming, Decision decision) {
  const protocol::Notice& notice = incoming.notice;
  const std::uint64_t bytes = bytes_of(notice);
  ByteRange& taken = held_[notice.sequence];
  incoming.prepared = true;
  incoming.declined = decision.declined;
  if (incoming.declined || bytes == 0) return;
  if (notice.where == Where::pool) {
    incoming.data = {pool_, pool_.get() + notice.offset};
    return;
  }
  if (notice.where == Where::receive_buffer) taken = {notice.offset, bytes};
  auto allocation = taken.size > 0 ? receive_buffer_.take(taken)
                                   : receive_buffer_.own(std::move(decision.memory), bytes);
  if (!allocation) fail_on_violation("a batch's offset");
  incoming.data = std::move(allocation->data);
  incoming.registration = std::move(allocation->registration);
}

bool BatchReceiver::start(Incoming& incoming) {
  if (incoming.event) return true;
  if (!incoming.prepared) {
    std::optional<Decision> decision = decide(incoming);
    if (!decision) return false;
    prepare(incoming, std::move(*decision));
  }
  const protocol::Notice& notice = incoming.notice;
  if (incoming.from_pool && incoming.registration && copier_) {
    incoming.copying = true;
    copier_->start({notice.sequence,
                    {notice.source, bytes_of(notice)},
                    incoming.data,
                    incoming.registration->is_host()});
  }
  for (; incoming.started < notice.transfers.size(); ++incoming.started) {
    const std::uint64_t number = notice.first_transfer + incoming.started;
    const ByteRange part = notice.transfers[incoming.started];
    channel_.expect_bulk(number, part.size);
    const auto bytes = channel_.offered(number);
    if (!bytes) return false;
    if (*bytes != part.size || part.size == 0) fail_on_violation("a transfer's size");
    batch_of_transfer_[number] = notice.sequence;
    if (incoming.registration) {
      channel_.receive_bulk(number, incoming.data.get() + part.offset, *incoming.registration,
                            incoming.data);
    } else {
      channel_.skip_bulk(number);
    }
  }
  return true;
}

void BatchReceiver::accept_completed() {
  for (const std::uint64_t number : channel_.take_completed()) {
    if (const auto batch = batch_of_transfer_.extract(number)) {
      ++incoming_.at(batch.mapped()).completed;
    }
  }
  if (!copier_) return;
  for (const std::uint64_t sequence : copier_->take_completed())
    incoming_.at(sequence).copying = false;
}

std::vector<BatchReceiver::Arrival> BatchReceiver::take_arrivals() {
  std::vector<Arrival> arrivals;
  std::vector<std::uint64_t> declined;
  for (auto next = incoming_.begin(); arrived_ < begun_; next = incoming_.erase(next)) {
    Incoming& incoming = next->second;
    protocol::Notice& notice = incoming.notice;
    if (incoming.copying || incoming.completed < notice.transfers.size()) break;
    ++arrived_;
    if (incoming.from_pool) unreported_ = protocol::Copied{arrived_};
    arrivals.push_back({nullptr, notice.frames.size(), notice.lost_before_first,
                        notice.lost_before_last, incoming.event, std::move(incoming.credit)});
    if (incoming.declined) {
      declined.push_back(arrived_);
    } else if (!incoming.event) {
      if (notice.awaits_reply) awaiting_replies_.insert(arrived_);
      arrivals.back().batch = std::make_unique<Batch::State>(
          connection_, arrived_, std::move(incoming.data), std::move(notice.frames),
          std::move(notice.meta), notice.awaits_reply,
          incoming.offer ? std::move(incoming.offer->ahead) : nullptr);
      arrivals.back().batch->lost_before_last = notice.lost_before_last;
      arrivals.back().batch->context = std::move(incoming.context);
    }
  }
  release(declined, protocol::Fate::declined);
  return arrivals;
}

void BatchReceiver::return_credit(const std::vector<std::uint64_t>& released) {
  if (const auto copied = std::exchange(unreported_, std::nullopt)) channel_.send(*copied);
  release(released, protocol::Fate::delivered);
  if (const std::uint64_t taken = *events_taken_;
      taken - events_reported_ >= protocol::kMostEventWeight / 64) {
    events_reported_ = taken;
    channel_.send(protocol::EventsTaken{taken});
  }
}

void BatchReceiver::release(const std::vector<std::uint64_t>& sequences, protocol::Fate fate) {
  protocol::Release release{{}, fate};
  for (const std::uint64_t sequence : sequences) {
    receive_buffer_.give_back(held_.extract(sequence).mapped());
    awaiting_replies_.erase(sequence);
    release.sequences.push_back(sequence);
    if (release.sequences.size() == protocol::kMaxReleasesInAMessage ||
        sequence == sequences.back()) {
      channel_.send(release);
      release.sequences.clear();
    }
  }
}

std::uint64_t BatchReceiver::frames_in_flight() const {
  std::uint64_t frames = 0;
  for (const auto& [sequence, incoming] : incoming_) frames += incoming.notice.frames.size();
  return frames;
}

}  // namespace headrace
