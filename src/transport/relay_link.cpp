#include "transport/relay_link.hpp"

#include <algorithm>
#include <utility>

#include "core/fail.hpp"
#include "core/units.hpp"

namespace headrace {
namespace {

constexpr std::size_t kMostFramesByDefault = 4096;

bool plausible(const StreamInfo& stream) {
  Wide bytes = size_of(stream.dtype);
  return std::ranges::all_of(stream.shape, [&](std::uint64_t length) {
    return length > 0 && (bytes *= length) <= protocol::kLargestFrame;
  });
}

bool fits(const FrameInfo& frame, std::uint64_t frame_bytes) {
  std::uint64_t end = 0;
  return frame.size == frame_bytes && std::ranges::all_of(frame.missing, [&](ByteRange hole) {
           const bool inside = hole.offset >= end && Wide{hole.offset} + hole.size <= frame_bytes;
           end = hole.offset + hole.size;
           return inside;
         });
}

}  // namespace

RelayLink::RelayLink(const ucx::Context& context, const SubscriberOptions& options,
                     std::shared_ptr<Doorbell> doorbell)
    : context_(context), options_(options), doorbell_(std::move(doorbell)), channel_(context) {}

void RelayLink::connect(const Address& address) {
  channel_.connect(address);
  channel_.send(protocol::Hello{.group = options_.group});
}

bool RelayLink::progress(Time time) {
  bool worked = channel_.progress(time);
  for (protocol::Message& message : channel_.take_messages()) {
    std::visit([&](auto& content) { handle(content); }, message);
  }
  if (!landing_) return worked;
  start_transfers();
  // After a long stop the relay has given this consumer up and reused its buffers, so a transfer
  // that has just completed may hold the wrong bytes.
  const Time previous = std::exchange(last_progress_, now());
  if (last_progress_ - previous > protocol::kSilence - 2 * protocol::kHeartbeat && !end()) {
    channel_.fail("this process was stopped for too long");
    incoming_.clear();
  }
  hand_on_complete();
  worked |= return_credit();
  return worked;
}

void RelayLink::handle(protocol::Refusal& refusal) {
  fail("the relay refused this consumer: {}", refusal.reason);
}

void RelayLink::handle(protocol::Welcome& welcome) {
  if (welcome_ || !plausible(welcome.stream)) fail("the relay broke the protocol in its welcome");
  const std::size_t frame_bytes = welcome.stream.frame_bytes();
  const std::size_t usual_bytes = options_.memory == MemoryKind::device ? 512 * kMiB : 128 * kMiB;
  const std::size_t frames =
      options_.capacity != 0
          ? options_.capacity
          : std::clamp<std::size_t>(usual_bytes / frame_bytes, 2, kMostFramesByDefault);
  landing_ = std::make_shared<Landing>(welcome.stream, options_.memory, frames, doorbell_);
  registration_ = std::make_unique<ucx::Registration>(context_, landing_->buffer());
  space_ = Extents(frames * frame_bytes);
  welcome_ = std::move(welcome);
  last_progress_ = now();
  channel_.send(protocol::Grant{frames, frames * frame_bytes});
}

void RelayLink::handle(protocol::Notice& notice) {
  const std::uint64_t frame_bytes = landing_ ? landing_->frame_bytes() : 0;
  const ByteRange place{notice.offset, notice.frames.size() * frame_bytes};
  const std::uint64_t sequence = notice.sequence;
  const bool sound = place.size > 0 && sequence > handed_on_ && !held_.contains(sequence) &&
                     std::ranges::all_of(notice.frames, [&](const FrameInfo& frame) {
                       return fits(frame, frame_bytes);
                     });
  if (!sound || !space_.take(place)) fail("the relay broke the protocol in a batch's notice");
  held_.emplace(sequence, place);
  incoming_.emplace(sequence, Incoming{std::move(notice)});
}

void RelayLink::start_transfers() {
  std::byte* const base = landing_->buffer().data();
  if (const auto bytes = channel_.offered(protocol::kProbe)) {
    if (*bytes > space_.free_bytes() || !held_.empty())
      fail("the relay broke the protocol in its probe");
    channel_.receive_bulk(protocol::kProbe, base, *registration_);
  }
  for (auto& [sequence, incoming] : incoming_) {
    if (incoming.started) continue;
    const auto bytes = channel_.offered(sequence);
    if (!bytes) break;
    if (*bytes != held_.at(sequence).size) fail("the relay broke the protocol in a batch's size");
    channel_.receive_bulk(sequence, base + incoming.notice.offset, *registration_);
    incoming.started = true;
  }
}

void RelayLink::hand_on_complete() {
  for (const std::uint64_t sequence : channel_.take_completed()) {
    if (const auto found = incoming_.find(sequence); found != incoming_.end())
      found->second.complete = true;
  }
  const std::uint64_t relay_id = welcome_ ? welcome_->relay : 0;
  // Transfers complete in any order.
  for (auto next = incoming_.begin();
       next != incoming_.end() && next->first == handed_on_ + 1 && next->second.complete;
       next = incoming_.erase(next)) {
    protocol::Notice& notice = next->second.notice;
    arrivals_.push_back({std::make_unique<Batch::State>(Batch::State{
                             landing_, ++handed_on_, landing_->buffer().data() + notice.offset,
                             std::move(notice.frames), relay_id}),
                         notice.lost_before_first, notice.lost_before_last});
  }
}

bool RelayLink::return_credit() {
  const protocol::Release release{landing_->take_returned()};
  if (release.sequences.empty()) return false;
  for (const std::uint64_t sequence : release.sequences)
    space_.give_back(held_.extract(sequence).mapped());
  channel_.send(release);
  return true;
}

void RelayLink::say_goodbye() {
  if (std::exchange(said_goodbye_, true)) return;
  if (landing_) return_credit();
  channel_.send(protocol::Goodbye{});
}

std::optional<protocol::End> RelayLink::end() const {
  return end_ && end_->batches == handed_on_ ? end_ : std::nullopt;
}

}  // namespace headrace
