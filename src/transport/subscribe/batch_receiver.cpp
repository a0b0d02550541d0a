#include "transport/subscribe/batch_receiver.hpp"

#include <algorithm>
#include <utility>

#include "core/fail.hpp"
#include "core/frame_span.hpp"

namespace headrace {
namespace {

using protocol::Where;

[[noreturn]] void blame_relay(std::string_view where) {
  fail("the relay broke the protocol in {}", where);
}

std::uint64_t bytes_of(const protocol::Notice& notice) { return FrameRun(notice.frames).bytes(); }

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

bool fits(const FrameInfo& frame, const StreamInfo& stream) {
  const bool sparse = stream.sparse;
  if (sparse && !is_sparse_row(frame, stream)) return false;
  if (!in_order_within(frame.missing,
                       sparse ? ArrayType{stream.dtype, stream.shape}.size_bytes() : frame.size) ||
      frame.fields.size() != stream.fields.size())
    return false;
  if (!stream.varies) return frame.size == stream.frame_bytes() && frame.parts.empty();
  return frame.size <= kLargestFrame + protocol::kMaxParts * protocol::kAlignment &&
         std::ranges::all_of(frame.parts, [&](const Part& part) {
           const auto bytes = protocol::checked_bytes(part.type.dtype, part.type.shape);
           return bytes && Wide{part.offset} + *bytes <= frame.size;
         });
}

}  // namespace

Inflow::Inflow(Channel& channel, const ucx::Context& context, const SubscriberOptions& options,
               std::shared_ptr<Origin> origin, const protocol::Terms& terms,
               std::shared_ptr<std::byte> pool, std::uint64_t pool_bytes)
    : channel_(channel),
      options_(options),
      origin_(std::move(origin)),
      capacity_bytes_(terms.bytes),
      pool_(std::move(pool)),
      pool_bytes_(pool_ ? pool_bytes : 0),
      landing_(context, options, terms.bytes) {}

void Inflow::expect(protocol::Notice notice) {
  const StreamInfo& stream = origin_->stream;
  const std::uint64_t sequence = notice.sequence;
  const bool sound =
      !notice.frames.empty() && (!stream.varies || stream.sparse || notice.frames.size() == 1) &&
      std::ranges::all_of(notice.frames, [&](const auto& frame) { return fits(frame, stream); }) &&
      in_order_within(notice.transfers, notice.where == Where::pool ? 0 : bytes_of(notice)) &&
      (notice.where != Where::pool || Wide{notice.offset} + bytes_of(notice) <= pool_bytes_);
  if (!sound || sequence <= arrived_ ||
      !incoming_.emplace(sequence, Incoming{std::move(notice)}).second) {
    blame_relay("a batch's notice");
  }
}

bool Inflow::start_transfers() {
  if (const auto bytes = channel_.offered(protocol::kProbe)) {
    if (*bytes > capacity_bytes_ || begun_ > 0) blame_relay("its probe");
    const Landing::Spot spot = landing_.scratch(*bytes);
    channel_.receive_bulk(protocol::kProbe, spot.data.get(), spot.registration, spot.data);
  }
  const Time enough = now() + 50ms;  // The user's functions may be slow.
  // UCX promises no order, among messages or between them and transfers.
  for (auto next = incoming_.find(begun_ + 1);
       next != incoming_.end() && next->first == begun_ + 1 && start(next->second); ++next) {
    ++begun_;
    if (now() > enough) return true;
  }
  return false;
}

void Inflow::place(Incoming& incoming) {
  const protocol::Notice& notice = incoming.notice;
  const Offer offer{notice.frames, bytes_of(notice), origin_->relay};
  ByteRange& taken = held_[notice.sequence];
  incoming.declined = options_.accept && !options_.accept(offer);
  if (incoming.declined || offer.size_bytes == 0) return;
  if (notice.where == Where::pool) {
    incoming.data = {pool_, pool_.get() + notice.offset};
    return;
  }
  if (notice.where == Where::landing) taken = {notice.offset, offer.size_bytes};
  if (auto spot = taken.size > 0 ? landing_.take(taken) : landing_.find(offer)) {
    incoming.data = std::move(spot->data);
    incoming.registration = std::move(spot->registration);
  } else if (taken.size > 0) {
    blame_relay("a batch's place");
  } else {
    incoming.declined = true;
  }
}

bool Inflow::start(Incoming& incoming) {
  if (!std::exchange(incoming.placed, true)) place(incoming);
  const protocol::Notice& notice = incoming.notice;
  for (; incoming.started < notice.transfers.size(); ++incoming.started) {
    const std::uint64_t number = notice.first_transfer + incoming.started;
    const ByteRange part = notice.transfers[incoming.started];
    const auto bytes = channel_.offered(number);
    if (!bytes) return false;
    if (*bytes != part.size || part.size == 0) blame_relay("a transfer's size");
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

void Inflow::trust_completed() {
  for (const std::uint64_t number : channel_.take_completed()) {
    if (const auto batch = batch_of_transfer_.extract(number)) {
      ++incoming_.at(batch.mapped()).completed;
    }
  }
}

std::vector<Inflow::Arrival> Inflow::take_arrivals() {
  std::vector<Arrival> arrivals;
  std::vector<std::uint64_t> declined;
  for (auto next = incoming_.begin(); arrived_ < begun_; next = incoming_.erase(next)) {
    Incoming& incoming = next->second;
    protocol::Notice& notice = incoming.notice;
    if (incoming.completed < notice.transfers.size()) break;
    ++arrived_;
    arrivals.push_back(
        {nullptr, notice.frames.size(), notice.lost_before_first, notice.lost_before_last});
    if (incoming.declined) {
      declined.push_back(arrived_);
    } else {
      arrivals.back().batch = std::make_unique<Batch::State>(
          Batch::State{origin_, arrived_, std::move(incoming.data), std::move(notice.frames)});
    }
  }
  release(declined, protocol::Fate::declined);
  return arrivals;
}

bool Inflow::return_credit() {
  const std::vector<std::uint64_t> returned = origin_->way_back.take_returned();
  release(returned, protocol::Fate::delivered);
  return !returned.empty();
}

void Inflow::release(const std::vector<std::uint64_t>& sequences, protocol::Fate fate) {
  protocol::Release release{{}, fate};
  for (const std::uint64_t sequence : sequences) {
    landing_.give_back(held_.extract(sequence).mapped());
    release.sequences.push_back(sequence);
    if (release.sequences.size() == protocol::kMaxReleasesInAMessage ||
        sequence == sequences.back()) {
      channel_.send(release);
      release.sequences.clear();
    }
  }
}

std::uint64_t Inflow::frames_on_their_way() const {
  std::uint64_t frames = 0;
  for (const auto& [sequence, incoming] : incoming_) frames += incoming.notice.frames.size();
  return frames;
}

}  // namespace headrace
