#include "source/udp/udp_feed.hpp"

#include <linux/udp.h>
#include <poll.h>

#include <algorithm>
#include <thread>
#include <utility>

#include "core/fail.hpp"

namespace headrace {

UdpFeed::UdpFeed(const Address& address, UdpOptions options, std::optional<Address> from,
                 Duration tick, MemoryKind memory, std::size_t ring_bytes)
    : Feed(memory, ring_bytes),
      address_(address),
      options_(std::move(options)),
      from_(from),
      tick_(tick),
      spill_(kMessages * kLongestMessage) {}

std::size_t UdpFeed::receive(std::byte* slots, std::size_t stride, Burst& burst) {
  // Each message gets `stride` bytes of the ring, and the rest of it goes to the spill area.
  for (std::size_t i = 0; i < kMessages; ++i) {
    MessageBuffers& buffers = buffers_[i];
    buffers.parts = {
        {{slots + i * stride, stride}, {&spill_[i * kLongestMessage], kLongestMessage - stride}}};
    msghdr& header = headers_[i].msg_hdr;
    header.msg_iov = buffers.parts.data();
    header.msg_iovlen = buffers.parts.size();
    header.msg_name = &buffers.sender;
    header.msg_namelen = sizeof buffers.sender;
    header.msg_control = buffers.control.data();
    header.msg_controllen = buffers.control.size();
  }
  const Time before = now();
  const int count = recvmmsg(socket_->fd(), headers_.data(), kMessages, MSG_DONTWAIT, nullptr);
  if (count < 0 && errno != EAGAIN && errno != EINTR) {
    fail("cannot receive on {}: {}", name(), errno_text());
  }
  const auto messages = static_cast<std::size_t>(std::max(count, 0));
  if (messages < kMessages) burst.drained = before;
  if (drop_check_.due(before)) burst.dropped.lost_before_receive += socket_->new_drops();
  return messages;
}

std::size_t UdpFeed::segment_bytes(std::size_t message) {
  const cmsghdr* control = CMSG_FIRSTHDR(&headers_[message].msg_hdr);
  if (control != nullptr && control->cmsg_level == IPPROTO_UDP && control->cmsg_type == UDP_GRO) {
    return load<std::uint32_t>(reinterpret_cast<const std::byte*>(CMSG_DATA(control)));
  }
  return std::max(headers_[message].msg_len, 1U);
}

bool UdpFeed::from_other_host(std::size_t message) {
  if (!from_) return false;
  const Address sender(buffers_[message].sender);
  if (sender.same_host(*from_)) return false;
  other_host_ = sender;
  return true;
}

bool UdpFeed::read(Burst& burst) {
  std::byte* const slots = ring().reserve(kMaxBytesPerRead);
  const std::size_t messages = receive(slots, stride_, burst);
  const Time time = now();
  Flow flow{{}, group_id(address_.host_bytes()), address_.port()};
  std::byte* end = slots + messages * stride_;
  std::size_t longest = 0;
  for (std::size_t i = 0; i < messages; ++i) {
    const std::size_t size = headers_[i].msg_len;
    const std::size_t segment = segment_bytes(i);
    if (from_other_host(i)) {
      const std::size_t datagrams = std::max<std::size_t>(divide_up(size, segment), 1);
      burst.dropped.received += datagrams;
      burst.dropped.filtered += datagrams;
      continue;
    }
    longest = std::max(longest, size);
    const Address sender(buffers_[i].sender);
    flow.sender = {sender.host_bytes(), sender.port()};
    const std::byte* data = slots + i * stride_;
    if (size > stride_) {
      std::memcpy(end, data, stride_);
      std::memcpy(end + stride_, &spill_[i * kLongestMessage], size - stride_);
      data = std::exchange(end, end + round_up<std::size_t>(size, 64));
    }
    for (std::size_t at = 0; at < size || at == 0; at += segment) {
      burst.datagrams.push_back({{data + at, std::min(segment, size - at)}, time, flow});
    }
  }
  ring().commit(static_cast<std::size_t>(end - slots));
  fit_stride(longest, messages);
  return wait_if_idle(messages, burst);
}

bool UdpFeed::shed(Burst& burst) {
  const std::size_t messages = receive(spill_.data(), 0, burst);
  for (std::size_t i = 0; i < messages; ++i) {
    const std::size_t datagrams =
        std::max<std::size_t>(divide_up<std::size_t>(headers_[i].msg_len, segment_bytes(i)), 1);
    burst.dropped.received += datagrams;
    (from_other_host(i) ? burst.dropped.filtered : burst.dropped.no_buffer) += datagrams;
  }
  return wait_if_idle(messages, burst);
}

void UdpFeed::fit_stride(std::size_t longest, std::size_t messages) {
  constexpr std::size_t kMessagesRemembered = 256;
  recent_longest_ = std::max(recent_longest_, round_up<std::size_t>(longest, 64));
  stride_ = std::max(stride_, recent_longest_);
  recent_messages_ += messages;
  if (recent_messages_ < kMessagesRemembered) return;
  stride_ = std::exchange(recent_longest_, 0);
  recent_messages_ = 0;
}

bool UdpFeed::wait_if_idle(std::size_t messages, Burst& burst) {
  if (stopping()) {
    // A read that began before the stop may have missed packets, so one more follows. The deadline
    // is needed because the socket may never be empty under constant traffic.
    const bool read_too_early = !drain_until_;
    if (!drain_until_) drain_until_ = now() + 500ms;
    if (read_too_early || (messages == kMessages && now() < *drain_until_)) return true;
    burst.dropped.lost_before_receive += socket_->new_drops();
    return false;
  }
  if (messages == 0) {
    pollfd watched{socket_->fd(), POLLIN, 0};
    poll(&watched, 1, static_cast<int>(tick_ / 1ms));
  } else if (messages < kMessages / 4) {
    // A short sleep lets messages accumulate. Waking this thread for each message takes time from
    // the thread that delivers it. Both that and spinning were measured to be slower.
    std::this_thread::sleep_for(50us);
  }
  return true;
}

std::string UdpFeed::silence_hint() const {
  if (!other_host_ || !from_) return {};
  return fmt::format("datagrams came to {} from {}, but source.from is {}", name(),
                     other_host_->host(), from_->host());
}

}  // namespace headrace
