#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <vector>

#include "transport/publish/reply_inbox.hpp"
#include "transport/ucx/channel.hpp"

namespace headrace {

/// Receives one consumer's replies into the inbox, in order. A reply's bytes stay with the consumer
/// until the inbox has room for them.
class ReplyReceiver {
 public:
  ReplyReceiver(Channel& channel, ReplyInbox& inbox) : channel_(channel), inbox_(inbox) {
    channel.accept_replies();
  }

  /// Notes that a reply to the batch with this sequence number answers `request`.
  void await(std::uint64_t sequence, std::shared_ptr<Request> request);
  /// Notes that the consumer has given the batch back, after which it cannot reply to it.
  void forget(std::uint64_t sequence, protocol::Fate fate);
  /// Returns false if the reply breaks the protocol.
  [[nodiscard]] bool expect(protocol::Reply reply);
  /// Returns whether anything happened. Throws Error if a reply cannot be received.
  bool progress(Time time);
  /// How long the next reply has waited for room.
  [[nodiscard]] Duration stalled_for(Time time) const {
    return time - stalled_since_.value_or(time);
  }

 private:
  struct Incoming {
    protocol::Reply reply;
    std::shared_ptr<Request> request;
    std::vector<protocol::Transfer> transfers;
    std::shared_ptr<std::byte> data;
    std::optional<ucx::Registration> registration;
    std::size_t started = 0;
    std::size_t completed = 0;
  };

  /// Returns false if there is no room for the reply yet.
  bool place(Incoming& incoming);
  void start_transfers(Incoming& incoming);

  Channel& channel_;
  ReplyInbox& inbox_;
  std::map<std::uint64_t, std::shared_ptr<Request>> requests_;
  std::map<std::uint64_t, Incoming> incoming_;
  std::uint64_t taken_ = 0;
  std::optional<Time> stalled_since_;
};

}  // namespace headrace
