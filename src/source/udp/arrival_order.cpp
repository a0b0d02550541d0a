#include "source/udp/arrival_order.hpp"

#include <algorithm>
#include <utility>

namespace headrace {
namespace {

// This bounds the memory and the time for sorting after one thread has been delayed.
constexpr std::size_t kMaxWaitingMessages = 32768;

}  // namespace

ArrivalOrder::ArrivalOrder(std::size_t threads) : threads_(threads) {
  reads_.with([&](Reads& reads) { reads.began_after.assign(threads, kNotReading); });
}

bool ArrivalOrder::begin_read(std::size_t thread) {
  return reads_.with([&](Reads& reads) {
    if (reads.messages.size() + reads.unsettled >= kMaxWaitingMessages) return false;
    reads.began_after[thread] = reads.ended;
    return true;
  });
}

std::uint64_t ArrivalOrder::end_read(std::size_t thread,
                                     std::span<const ReceivedMessage> messages) {
  return reads_.with([&](Reads& reads) {
    reads.began_after[thread] = kNotReading;
    if (!messages.empty()) ++reads.ended;
    for (const ReceivedMessage& message : messages)
      reads.messages.emplace_back(message).read = reads.ended;
    return reads.ended;
  });
}

std::span<const ReceivedMessage> ArrivalOrder::released(ArrivalClock& clock) {
  if (has_released()) return std::span(released_).subspan(next_);
  popped_read_ = released_read_;
  released_.clear();
  next_ = 0;

  const std::uint64_t settled_before = settled_read_;
  const std::uint64_t ended = reads_.with([&](Reads& reads) {
    const std::uint64_t oldest = std::ranges::min(reads.began_after);
    all_settled_ = oldest == kNotReading;
    settled_read_ = std::min(oldest, reads.ended);
    unsettled_.insert(unsettled_.end(), reads.messages.begin(), reads.messages.end());
    reads.messages.clear();
    reads.unsettled = unsettled_.size();
    return reads.ended;
  });
  if (settled_read_ == settled_before) return {};

  clock.look();
  if (threads_ > 1) {
    std::ranges::stable_sort(unsettled_, {}, [&](const ReceivedMessage& message) {
      return message.stamp ? clock.time_of(*message.stamp) : Time::max();
    });
  }
  const auto rest = std::ranges::find_if(
      unsettled_, [&](const ReceivedMessage& message) { return message.read > settled_read_; });
  released_.assign(unsettled_.begin(), rest);
  unsettled_.erase(unsettled_.begin(), rest);
  reads_.with([&](Reads& reads) { reads.unsettled = unsettled_.size(); });
  released_read_ = ended;
  for (const ReceivedMessage& message : unsettled_)
    released_read_ = std::min(released_read_, message.read - 1);
  return released_;
}

}  // namespace headrace
