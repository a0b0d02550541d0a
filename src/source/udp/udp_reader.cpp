#include "source/udp/udp_reader.hpp"

#include <fmt/ranges.h>

#include <algorithm>
#include <utility>

#include "core/fail.hpp"

namespace headrace {
namespace {

constexpr std::size_t kSlotAlignment = 64;

}  // namespace

bool HostFilter::excludes(Bytes host) {
  if (senders_.admits(host)) return false;
  excluded_.set(Address::from_bytes(host, 0));
  return true;
}

std::string HostFilter::hint(const std::string& feed) const {
  const std::optional<Address> excluded = excluded_.get();
  if (!excluded) return {};
  return fmt::format("datagrams came to {} from {}, but source.from is {}", feed, excluded->host(),
                     fmt::join(host_range_texts(from_), ", "));
}

UdpReader::UdpReader(const UdpSocket& socket, HostFilter& filter, std::span<std::byte> memory)
    : socket_(socket),
      filter_(filter),
      groups_(socket.groups()),
      blocks_(memory),
      destination_{
          {}, group_id(UdpMessage::host_on_wire(socket.address().data())), socket.address().port()},
      spill_(kMessages * kLongestMessage) {}

bool UdpReader::has_room(std::uint64_t finished_read) {
  // One block takes the slots, and the others a copy of every message.
  return blocks_.free_until(finished_read) >
         divide_up(kMessages * kLongestMessage, BlockStack::kBlockBytes);
}

std::size_t UdpReader::receive(std::byte* slots, std::size_t stride, std::size_t count) {
  for (std::size_t i = 0; i < count; ++i) {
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
  const int result =
      recvmmsg(socket_.fd(), headers_.data(), static_cast<unsigned>(count), MSG_DONTWAIT, nullptr);
  if (result < 0 && errno != EAGAIN && errno != EINTR) {
    fail("cannot receive on {}: {}", socket_.address().text(), errno_text());
  }
  const auto messages = static_cast<std::size_t>(std::max(result, 0));
  found_ = {messages + (found_.drained ? 0 : found_.messages), messages * stride};
  if (messages < count) found_.drained = before;
  return messages;
}

ReceivedMessage UdpReader::describe(std::size_t message) {
  const UdpMessage told(headers_[message].msg_hdr);
  const std::uint32_t size = headers_[message].msg_len;
  const sockaddr_in6& sender = buffers_[message].sender;
  Flow flow = destination_;
  // The port has the same place in the addresses of both families.
  flow.sender = {UdpMessage::host_on_wire(&sender), ntohs(sender.sin6_port)};
  if (!told.destination.empty()) flow.group = group_id(told.destination);
  buffers_[message].is_for_other_address =
      !told.destination.empty() && !groups_.admits(told.destination);
  return {nullptr,       size, told.merged_size != 0 ? told.merged_size : std::max(size, 1U),
          told.stamp,    flow, 0,
          told.nic_stamp};
}

bool UdpReader::excludes(std::size_t message) {
  return buffers_[message].is_for_other_address ||
         filter_.excludes(UdpMessage::host_on_wire(&buffers_[message].sender));
}

const std::byte* UdpReader::join_spilled(std::size_t message, const std::byte* slot) {
  const std::size_t size = headers_[message].msg_len;
  std::byte* const whole = blocks_.room(size).data();
  blocks_.use(round_up(size, kSlotAlignment));
  std::memcpy(whole, slot, stride_);
  std::memcpy(whole + stride_, &spill_[message * kLongestMessage], size - stride_);
  return whole;
}

std::span<const ReceivedMessage> UdpReader::read() {
  const std::span room = blocks_.room(stride_);
  const std::size_t count =
      receive(room.data(), stride_, std::min(kMessages, room.size() / stride_));
  blocks_.use(count * stride_);
  std::size_t longest = 0;
  for (std::size_t i = 0; i < count; ++i) {
    ReceivedMessage& message = messages_[i] = describe(i);
    if (excludes(i)) continue;
    message.data = &room[i * stride_];
    if (message.size > stride_) message.data = join_spilled(i, message.data);
    longest = std::max<std::size_t>(longest, message.size);
  }
  fit_stride(longest, count);
  return std::span(messages_).first(count);
}

void UdpReader::discard(PacketCounts& counts) {
  const std::size_t count = receive(spill_.data(), 0, kMessages);
  for (std::size_t i = 0; i < count; ++i) {
    const std::size_t datagrams = describe(i).datagrams();
    counts.received += datagrams;
    (excludes(i) ? counts.filtered : counts.no_buffer) += datagrams;
  }
}

void UdpReader::fit_stride(std::size_t longest, std::size_t messages) {
  recent_longest_ = std::max({recent_longest_, round_up(longest, kSlotAlignment), kSlotAlignment});
  stride_ = std::max(stride_, recent_longest_);
  recent_messages_ += messages;
  if (recent_messages_ < kMessagesRemembered) return;
  stride_ = std::exchange(recent_longest_, 0);
  recent_messages_ = 0;
}

}  // namespace headrace
