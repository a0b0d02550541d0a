#include "source/udp/udp_feed.hpp"

#include <algorithm>
#include <utility>

#include "core/fail.hpp"
#include "core/polling.hpp"

namespace headrace {
namespace {

/// The size of the datagrams that the kernel merged into a message, or else its own size.
std::size_t segment_bytes(const UdpMessage& message, std::size_t size) {
  return message.merged_size != 0 ? message.merged_size : std::max<std::size_t>(size, 1);
}

}  // namespace

UdpFeed::UdpFeed(const Address& address, UdpOptions options, std::optional<Address> from,
                 Duration tick, MemoryKind memory, std::size_t ring_bytes)
    : Feed(memory, ring_bytes),
      address_(address),
      options_(std::move(options)),
      from_(from),
      tick_(tick),
      spill_(kMessages * kLongestMessage) {}

void UdpFeed::open() {
  if (!interface_.empty()) watch_.emplace(interface_, reports_interface_);
  socket_ = std::make_unique<UdpSocket>(address_, options_);
  address_ = socket_->address();
  stamping_.release();
  socket_->note_interface(interface_);
}

void UdpFeed::check_socket(Burst& burst) {
  burst.dropped.lost_before_receive += socket_->new_drops();
  if (!watch_) return;
  watch_->check([this] { socket_->join_again(interface_); });
  burst.dropped.lost_before_receive += watch_->new_misses();
}

std::size_t UdpFeed::receive(std::byte* slots, std::size_t stride, Burst& burst) {
  wait_if_idle();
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
    header.msg_control = buffers.control.bytes.data();
    header.msg_controllen = buffers.control.bytes.size();
  }
  const Time before = now();
  const int count = recvmmsg(socket_->fd(), headers_.data(), kMessages, MSG_DONTWAIT, nullptr);
  if (count < 0 && errno != EAGAIN && errno != EINTR) {
    fail("cannot receive on {}: {}", name(), errno_text());
  }
  const auto messages = static_cast<std::size_t>(std::max(count, 0));
  last_messages_ = messages;
  if (messages > 0) last_packet_ = before;
  if (messages < kMessages) burst.drained = before;
  if (drop_check_.due(before)) check_socket(burst);
  return messages;
}

bool UdpFeed::from_other_host(std::size_t message) {
  if (!from_) return false;
  const Bytes sender = UdpMessage::host_on_wire(&buffers_[message].sender);
  if (std::ranges::equal(sender, UdpMessage::host_on_wire(from_->data()))) return false;
  other_host_ = Address::from_bytes(sender, 0);
  return true;
}

bool UdpFeed::read(Burst& burst) {
  std::byte* const slots = ring().reserve(kMaxBytesPerRead);
  const std::size_t messages = receive(slots, stride_, burst);
  clock_.look();
  Flow flow{{}, group_id(UdpMessage::host_on_wire(address_.data())), address_.port()};
  std::byte* end = slots + messages * stride_;
  std::size_t longest = 0;
  for (std::size_t i = 0; i < messages; ++i) {
    const std::size_t size = headers_[i].msg_len;
    const UdpMessage message(headers_[i].msg_hdr);
    const std::size_t segment = segment_bytes(message, size);
    if (from_other_host(i)) {
      const std::size_t datagrams = std::max<std::size_t>(divide_up(size, segment), 1);
      burst.dropped.received += datagrams;
      burst.dropped.filtered += datagrams;
      continue;
    }
    longest = std::max(longest, size);
    const Time time = message.stamp ? clock_.convert(*message.stamp) : clock_.unstamped();
    // The port has the same place in the addresses of both families.
    const auto* const sender = reinterpret_cast<const sockaddr_in*>(&buffers_[i].sender);
    flow.sender = {UdpMessage::host_on_wire(sender), ntohs(sender->sin_port)};
    if (!message.destination.empty()) flow.group = group_id(message.destination);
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
  if (burst.drained) clock_.drained(*burst.drained);
  fit_stride(longest, messages);
  return goes_on(messages, burst);
}

bool UdpFeed::shed(Burst& burst) {
  const std::size_t messages = receive(spill_.data(), 0, burst);
  for (std::size_t i = 0; i < messages; ++i) {
    const std::size_t size = headers_[i].msg_len;
    const std::size_t segment = segment_bytes(UdpMessage(headers_[i].msg_hdr), size);
    const std::size_t datagrams = std::max<std::size_t>(divide_up(size, segment), 1);
    burst.dropped.received += datagrams;
    (from_other_host(i) ? burst.dropped.filtered : burst.dropped.no_buffer) += datagrams;
  }
  return goes_on(messages, burst);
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

bool UdpFeed::goes_on(std::size_t messages, Burst& burst) {
  if (stopping()) {
    // A read that began before the stop may have missed packets, so one more follows. The deadline
    // is needed because the socket may never be empty under constant traffic.
    const bool read_too_early = !drain_until_;
    if (!drain_until_) drain_until_ = now() + 500ms;
    if (read_too_early || (messages == kMessages && now() < *drain_until_)) return true;
    burst.dropped.lost_before_receive += socket_->new_drops();
    return false;
  }
  return true;
}

void UdpFeed::wait_if_idle() {
  if (stopping()) return;
  if (last_messages_ == 0) {
    wait_readable(socket_->fd(), idle_wait(last_packet_, tick_));
  } else if (last_messages_ < kMessages / 4) {
    // A short sleep lets messages accumulate. Waking this thread for each message takes time from
    // the thread that delivers it. Both that and spinning were measured to be slower.
    pause_for(50us);
  }
}

std::string UdpFeed::silence_hint() const {
  if (!other_host_ || !from_) return {};
  return fmt::format("datagrams came to {} from {}, but source.from is {}", name(),
                     other_host_->host(), from_->host());
}

}  // namespace headrace
