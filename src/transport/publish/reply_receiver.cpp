#include "transport/publish/reply_receiver.hpp"

#include <utility>

#include "memory/copy.hpp"
#include "transport/ucx/pool_contexts.hpp"
#include "transport/wire/message_layout.hpp"
#include "transport/wire/meta.hpp"

namespace headrace {

void ReplyReceiver::await(std::uint64_t sequence, std::shared_ptr<Request> request) {
  request->explain("its consumer left or was lost first");
  requests_.emplace(sequence, std::move(request));
}

void ReplyReceiver::forget(std::uint64_t sequence, protocol::Fate fate) {
  if (const auto request = requests_.extract(sequence)) {
    request.mapped()->explain(fate == protocol::Fate::delivered
                                  ? "its consumer released it without replying"
                                  : "its consumer declined it");
  }
}

bool ReplyReceiver::expect(protocol::Reply reply) {
  const FrameInfo& frame = reply.frame;
  const std::uint64_t number = reply.number;
  if (number <= taken_ || number - taken_ > protocol::kMaxRepliesInFlight ||
      !is_valid_message(frame) || frame.parts.size() > protocol::kMaxParts ||
      !frame.missing.empty() || !frame.fields.empty() || reply.meta.size() > kLongestMeta ||
      (!reply.bytes.empty() && reply.bytes.size() != frame.size)) {
    return false;
  }
  const auto request = requests_.find(reply.sequence);
  std::vector<protocol::Transfer> transfers = protocol::transfers_of(reply);
  Incoming incoming{std::move(reply), request != requests_.end() ? request->second : nullptr,
                    std::move(transfers)};
  return incoming_.emplace(number, std::move(incoming)).second;
}

bool ReplyReceiver::place(Incoming& incoming) {
  const protocol::Reply& reply = incoming.reply;
  const MemoryKind memory = inbox_.pool().kind();
  incoming.data = inbox_.pool().borrow(reply.frame.size, reply.meta.size(), {});
  if (!incoming.data) return false;
  const Bytes bytes = std::as_bytes(std::span(reply.bytes));
  if (!incoming.transfers.empty()) {
    incoming.registration.emplace(channel_.pool().context,
                                  Bytes{incoming.data.get(), reply.frame.size}, memory);
  } else {
    copy_bytes(incoming.data.get(), bytes, memory == MemoryKind::device);
  }
  return true;
}

void ReplyReceiver::start_transfers(Incoming& incoming) {
  if (!incoming.registration) return;
  for (; incoming.started < incoming.transfers.size(); ++incoming.started) {
    const auto& [number, range] = incoming.transfers[incoming.started];
    const auto bytes = channel_.offered(number);
    if (!bytes) return;
    if (*bytes != range.size) fail("a transfer of its reply has the wrong size");
    struct Kept {
      std::shared_ptr<std::byte> data;
      ucx::Registration registration;
    };
    channel_.receive_bulk(number, incoming.data.get() + range.offset, *incoming.registration,
                          std::make_shared<Kept>(Kept{incoming.data, *incoming.registration}));
  }
}

bool ReplyReceiver::progress(Time time) {
  if (incoming_.empty()) return false;
  bool stalled = false;
  for (std::uint64_t next = taken_ + 1; auto& [number, incoming] : incoming_) {
    if (number != next++) break;
    stalled = !incoming.data && !place(incoming);
    if (stalled) break;
    start_transfers(incoming);
  }
  if (stalled) inbox_.note_stall(time);
  stalled_since_ = stalled ? std::optional(stalled_since_.value_or(time)) : std::nullopt;
  for (const std::uint64_t number : channel_.take_completed())
    ++incoming_.at(protocol::reply_of(number)).completed;

  const std::uint64_t before = taken_;
  for (auto next = incoming_.begin(); next != incoming_.end(); next = incoming_.erase(next)) {
    Incoming& incoming = next->second;
    if (!incoming.data || incoming.completed < incoming.transfers.size()) break;
    ++taken_;
    incoming.registration.reset();
    inbox_.deliver(std::move(incoming.reply), std::move(incoming.data), incoming.request.get());
  }
  if (taken_ == before) return false;
  stalled_since_.reset();
  channel_.send(protocol::ReplyTaken{taken_});
  return true;
}

}  // namespace headrace
