#pragma once

#include <cstdint>
#include <deque>
#include <map>
#include <memory>
#include <vector>

#include "transport/batch/reply_outbox.hpp"
#include "transport/ucx/channel.hpp"

namespace headrace {

/// Sends one connection's replies, in order.
///
/// It also holds back the release of a batch until the publisher has taken all its replies. A
/// publisher that sees a release therefore knows that no reply is still to come, and a frame whose
/// reply is lost counts as unconfirmed.
class ReplySender {
 public:
  ReplySender(Channel& channel, ucx::Context context, std::shared_ptr<ReplyOutbox> outbox)
      : channel_(channel), context_(std::move(context)), outbox_(std::move(outbox)) {}
  ReplySender(ReplySender&&) = delete;
  ~ReplySender() { outbox_->shut(); }

  /// Sends what the user has posted. Takes the batches that the user has just released, and returns
  /// those that the publisher may now be told of.
  std::vector<std::uint64_t> advance(std::vector<std::uint64_t> released);
  void handle(const protocol::ReplyTaken& taken);
  /// The number of replies that the publisher has not taken yet.
  [[nodiscard]] std::size_t pending() const { return pending_.size(); }

 private:
  void send(ReplyOutbox::Posted& posted);

  Channel& channel_;
  ucx::Context context_;
  std::shared_ptr<ReplyOutbox> outbox_;
  /// The first `sent_ - taken_` of these have been sent.
  std::deque<ReplyOutbox::Posted> pending_;
  std::uint64_t sent_ = 0;
  std::uint64_t taken_ = 0;
  struct Replied {
    std::size_t pending = 0;
    bool released = false;
  };
  std::map<std::uint64_t, Replied> batches_;
  std::vector<std::uint64_t> releasable_;
};

}  // namespace headrace
