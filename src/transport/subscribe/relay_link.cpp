#include "transport/subscribe/relay_link.hpp"

#include <algorithm>
#include <utility>

#include "core/compressed_frame.hpp"
#include "core/fail.hpp"
#include "core/log.hpp"
#include "core/names.hpp"
#include "core/units.hpp"
#include "transport/ucx/capabilities.hpp"
#include "transport/ucx/pool_mapping.hpp"

namespace headrace {
namespace {

constexpr std::uint64_t kMaxFramesByDefault = 65536;
// Programs rely on this bound, which was the whole default capacity in release 0.1.
constexpr std::uint64_t kLargestBatchByDefault = 4096;
constexpr std::uint64_t kLatestOnlyFrames = 4;
constexpr std::uint64_t kMostRoomForReplies = 128 * kMiB;

}  // namespace

RelayLink::RelayLink(const ucx::Context& context, const SubscriberOptions& options,
                     std::size_t relay, std::shared_ptr<Doorbell> doorbell, OfferQueue* offers)
    : context_(context),
      options_(options),
      relay_(relay),
      doorbell_(std::move(doorbell)),
      offers_(offers),
      channel_(context, Channel::Side::consumer) {}

void RelayLink::join(const Address& relay, const protocol::Pass& pass) {
  upstream_->address = relay.text();
  channel_.connect(relay.with_port(pass.port));
  send_join(pass.version, pass.secret, {});
}

void RelayLink::join(const protocol::Invitation& invitation) {
  const std::uint32_t version = protocol::agree(invitation.versions, {});
  invited_ = true;
  channel_.connect_to_worker(invitation.worker);
  send_join(version, invitation.secret, channel_.worker().address());
}

void RelayLink::send_join(std::uint32_t version, const std::string& secret, std::string worker) {
  version_ = version;
  upstream_->group = options_.group;
  // Data connections carry a batch's bytes unasked, and `accept` is there to save that. They also
  // fail if those bytes are not read within seconds, which a decision in `next` may take.
  const std::uint32_t data_connections =
      options_.accept || offers_ != nullptr ? 0 : allowed_data_connections();
  channel_.data_connections().allow(data_connections, *doorbell_);
  channel_.send(protocol::Join{version, secret, std::move(worker), liveness_->name(),
                               options_.group, options_.sharing, options_.place,
                               capabilities_of(context_), options_.memory, true, data_connections,
                               true, true});
}

bool RelayLink::progress(Time time) {
  bool worked =
      channel_.progress(time, welcomed_ ? protocol::kSilence : protocol::kConnectDeadline);
  for (protocol::Message& message : channel_.take_messages()) {
    std::visit([&](auto& content) { handle(content); }, message);
  }
  if (const auto& violation = channel_.violation())
    fail("the relay broke the protocol: {}", *violation);
  if (!receiver_) return worked;
  worked |= receiver_->start_transfers();
  worked |= receiver_->advance_copies();
  // If this process was stopped for long, the relay may have evicted it and reused the memory, so a
  // transfer that has just completed may hold the wrong bytes. Batches that are read in place are
  // safe, because the relay quarantines them.
  const Time previous = std::exchange(last_progress_, now());
  if (joined_ && last_progress_ - previous > protocol::kSilence - 2 * protocol::kHeartbeat) {
    channel_.fail("this process was stopped, or its `accept` or `allocate` took too long");
  }
  joined_ |= path_.has_value();
  if (!channel_.failure()) receiver_->accept_completed();
  return return_credit() || worked;
}

bool RelayLink::return_credit() {
  if (!receiver_) return false;
  std::vector<std::uint64_t> released = receiver_->take_released();
  if (replies_) released = replies_->advance(std::move(released));
  receiver_->return_credit(released);
  return !released.empty();
}

void RelayLink::handle(protocol::ReplyTaken& taken) {
  if (replies_) replies_->handle(taken);
  replies_taken_ = true;
}

void RelayLink::handle(protocol::Refusal& refusal) {
  if (!refusal.retry) fail("the relay refused this consumer: {}", refusal.reason);
  if (refusal.failed) relay_failure_ = protocol::printable(refusal.reason);
  channel_.fail(refusal.reason);
}

void RelayLink::handle(protocol::End& end) {
  relay_failure_ = protocol::printable(end.failure);
  upstream_->lost_at_end = end.lost;
  end_ = std::move(end);
}

protocol::Grant RelayLink::capacity() const {
  const std::uint64_t frame_bytes = welcome_.stream.frame_bytes();
  const bool latest_only = options_.sharing == Sharing::latest_only;
  protocol::Grant grant{options_.capacity, options_.capacity_bytes};
  if (grant.bytes > 0 && grant.bytes < frame_bytes) {
    reject("capacity_bytes is {}, but one frame has {}; raise it", format_size(grant.bytes),
           format_size(frame_bytes));
  }
  grant.flexible = grant.bytes == 0 && (grant.frames == 0 || welcome_.stream.varies);
  if (grant.flexible) {
    grant.of_any_size = grant.frames > 0 ? grant.frames : 2;
    grant.bytes =
        std::max((options_.memory == MemoryKind::device ? 512 : 128) * kMiB, 2 * frame_bytes);
  } else if (grant.bytes == 0) {
    grant.bytes = grant.frames * frame_bytes;
  }
  if (grant.bytes > protocol::kMaxCapacityBytes) {
    reject("a capacity of {} is too large; lower it", format_size(grant.bytes));
  }
  if (grant.frames > 0) return grant;
  grant.frames = welcome_.limits_batches ? kMaxFramesByDefault : kLargestBatchByDefault;
  if (latest_only) grant.frames = kLatestOnlyFrames;
  grant.largest_batch = kLargestBatchByDefault / (options_.keeps_batches ? 2 : 1);
  return grant;
}

std::string RelayLink::map_pool_if_possible() {
  if (options_.allocate) return "the consumer supplies its own buffers";
  // These two come before `in_place`, since turning that on would not help.
  if (welcome_.pool.remote_key.empty()) return kRelayIsRemote;
  if (context_.network().other_user && options_.memory != MemoryKind::device)
    return "the relay runs as another user";
  if (!options_.in_place) {
    return "the consumer chose copies; to read the relay's memory directly, set `in_place` or "
           "leave out --copy";
  }
  if (channel_.failure()) return "the connection has failed";
  try {
    pool_ = map_pool(channel_, welcome_.pool, options_.memory, liveness_);
    return {};
  } catch (const Error& error) {
    return error.what();
  }
}

void RelayLink::handle(protocol::Welcome& welcome) {
  const StreamInfo& stream = welcome.stream;
  if (std::exchange(welcomed_, true) ||
      (stream.sparse && (!stream.varies || is_compressed(stream))) ||
      (!has_messages(stream) &&
       protocol::checked_bytes(stream.dtype, stream.shape).value_or(0) == 0)) {
    fail("the relay broke the protocol in its welcome");
  }
  if (!names_.empty() && !welcome.announced.empty() &&
      std::ranges::find(names_, welcome.announced) == names_.end()) {
    return channel_.fail(
        fmt::format("the relay there is announced as {:?}", welcome.announced.substr(0, 128)));
  }
  welcome_ = std::move(welcome);
  restarts_ = std::max(restarts_, welcome_.restarts);
  if (invited_) channel_.watch(welcome_.liveness);
  grant_ = capacity();
  grant_.own_buffers = static_cast<bool>(options_.allocate);
  grant_.require = options_.require;
  grant_.keeps_batches = options_.keeps_batches;
  grant_.copies_itself = true;
  grant_.why_copy = map_pool_if_possible();
  channel_.send(grant_);
}

void RelayLink::handle(protocol::Terms& terms) {
  if (receiver_ || terms.bytes == 0 || terms.bytes > grant_.bytes) {
    fail("the relay broke the protocol in its terms");
  }
  terms_ = std::move(terms);
  log::debug("asked for a capacity of {} frames in {}, and the relay allows {} frames in {}",
             grant_.frames, format_size(grant_.bytes), terms_.frames, format_size(terms_.bytes));
  if (!terms_.why_copy.empty()) pool_.reset();
  // NOLINTNEXTLINE(modernize-make-shared): this aggregate cannot be moved.
  std::shared_ptr<ConnectionState> connection(new ConnectionState{
      welcome_.stream, options_.memory, relay_, welcome_.relay,
      StreamOrigin::parse(welcome_.origin), ReleaseQueue(doorbell_, options_.gpu)});
  connection->upstream = upstream_;
  prepare_replies(*connection);
  receiver_.emplace(channel_, context_, options_, std::move(connection), terms_, pool_,
                    welcome_.pool.size);
  if (offers_ != nullptr) receiver_->leave_offers_to(*offers_, doorbell_);
}

void RelayLink::prepare_replies(ConnectionState& connection) {
  if (version_ < protocol::kVersionWithReplies) {
    connection.why_no_replies = "the sender speaks protocol version 1; upgrade it";
  } else if (welcome_.reply_room == 0) {
    connection.why_no_replies = "this batch is from a relay, and only a publisher takes replies";
  } else {
    const bool device = welcome_.replies_to_device && options_.memory == MemoryKind::device;
    connection.replies = std::make_shared<ReplyOutbox>(
        doorbell_, device ? MemoryKind::device : MemoryKind::host,
        std::min(welcome_.reply_room, kMostRoomForReplies), options_.gpu);
    replies_.emplace(channel_, context_, connection.replies);
  }
}

void RelayLink::handle(protocol::CopyOffer& offer) {
  if (!receiver_) fail("the relay broke the protocol: it offered a pool before its terms");
  const std::string why_not = receiver_->copy_from(offer.pool, welcome_.liveness);
  if (!why_not.empty())
    log::debug("cannot copy from the relay's {} pool: {}", name_of(offer.pool.memory), why_not);
  channel_.send(protocol::CopyAnswer{why_not});
}

void RelayLink::handle(protocol::DataPorts& ports) {
  if (const auto unused = channel_.data_connections().connect(ports)) channel_.send(*unused);
}

void RelayLink::handle(protocol::Notice& notice) {
  if (!receiver_) fail("the relay broke the protocol: a batch came before its terms");
  for (const protocol::StreamUpdate& update : notice.update) {
    welcome_.stream.fields = update.fields;
    welcome_.stream.marks_invalid = update.marks_invalid;
    welcome_.origin = update.origin;
  }
  receiver_->expect(std::move(notice));
}

void RelayLink::handle(protocol::Event& event) {
  if (!receiver_) fail("the relay broke the protocol: an event came before its terms");
  receiver_->expect(std::move(event));
}

std::vector<BatchReceiver::Arrival> RelayLink::take_arrivals() {
  return receiver_ ? receiver_->take_arrivals() : std::vector<BatchReceiver::Arrival>();
}

bool RelayLink::asking_matters() const {
  return options_.sharing == Sharing::latest_only || welcome_.stream.varies || !grant_.flexible ||
         options_.keeps_batches;
}

void RelayLink::ask() {
  if (!receiver_ || !asking_matters() || asked_after_ == receiver_->arrived()) return;
  // A consumer that holds nothing is sent frames without asking, unless it is latest-only.
  if (options_.sharing != Sharing::latest_only && receiver_->all_released()) return;
  asked_after_ = receiver_->arrived();
  channel_.send(protocol::Ask{*asked_after_});
}

void RelayLink::skip(std::uint64_t sequence) {
  if (receiver_) receiver_->skip(sequence);
}

void RelayLink::leave() {
  if (!std::exchange(leaving_, true)) channel_.send(protocol::Leave{});
}

void RelayLink::say_goodbye() {
  if (std::exchange(said_goodbye_, true)) return;
  return_credit();
  channel_.send(
      protocol::Goodbye{receiver_ && options_.keeps_batches ? receiver_->handed_out() : 0});
}

std::optional<std::uint64_t> RelayLink::lost_at_end() const {
  if (!end_ || !receiver_ || (end_->batches != receiver_->arrived() && !channel_.failure())) {
    return std::nullopt;
  }
  return end_->lost + receiver_->frames_in_flight();
}

}  // namespace headrace
