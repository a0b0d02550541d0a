#include "tools/send/udp_sender.hpp"

#include <linux/udp.h>

#include <algorithm>
#include <utility>

#include "core/fail.hpp"
#include "core/fragment.hpp"
#include "core/log.hpp"
#include "source/udp/udp_socket.hpp"

namespace headrace {
namespace {

constexpr std::size_t kMaxSegments = 64;  // UDP_MAX_SEGMENTS, in the oldest kernels that have it.
constexpr std::size_t kMessagesPerCall = 8;
constexpr std::size_t kDatagramsPerCall = 32;
constexpr std::size_t kHeadsBytes = 512 * kKiB;
const std::array<std::byte, 0x10000> kZeros{};

}  // namespace

UdpSender::UdpSender(const Address& to, const std::string& interface, bool offload)
    : to_(to.as_destination()), socket_(make_udp_socket(to.family())), offload_(offload) {
  if (to_.port() == 0) {
    reject(
        "cannot send to port 0; give the port that the relay printed after `ready`, with "
        "--set source.listen=HOST:PORT");
  }
  if (const auto index = static_cast<int>(interface_index(interface)); index != 0 && to_.is_v6()) {
    set_option(socket_, IPPROTO_IPV6, IPV6_MULTICAST_IF, index);
  } else if (index != 0) {
    set_option(socket_, IPPROTO_IP, IP_MULTICAST_IF, ip_mreqn{{}, {}, index});
  }
  if (connect(socket_.get(), to_.data(), to_.size()) != 0) {
    reject("cannot send to {}: {}", to_.text(), errno_text());
  }
  if (offload_ && !set_option(socket_, IPPROTO_UDP, UDP_SEGMENT, 0)) {
    log::warn("this kernel has no UDP_SEGMENT, so sending is slower; it needs Linux 4.18 or later");
    offload_ = false;
  }
  heads_.reserve(kHeadsBytes);
}

bool UdpSender::extends_last_message(std::size_t size) const {
  if (!offload_ || messages_.empty() || size == 0) return false;
  // Only a message's last datagram may be shorter than the others.
  const Message& last = messages_.back();
  return size <= last.segment && last.bytes == last.datagrams * last.segment &&
         last.datagrams < kMaxSegments && last.bytes + size <= kMaxDatagramBytes;
}

void UdpSender::add_part(Bytes bytes) {
  if (!bytes.empty()) parts_.push_back({const_cast<std::byte*>(bytes.data()), bytes.size()});
}

void UdpSender::send(const Outgoing& datagram) {
  const std::size_t size = datagram.size();
  if (heads_.size() + datagram.head.size() > kHeadsBytes) flush();
  if (!extends_last_message(size)) {
    if (messages_.size() >= (offload_ ? kMessagesPerCall : kDatagramsPerCall)) flush();
    messages_.push_back({parts_.size(), 0, size, 0});
  }
  add_part({heads_.data() + heads_.size(), datagram.head.size()});
  heads_.insert(heads_.end(), datagram.head.begin(), datagram.head.end());
  add_part(datagram.body);
  add_part({kZeros.data(), datagram.zeros});
  ++messages_.back().datagrams;
  messages_.back().bytes += size;
}

void UdpSender::flush() {
  headers_.assign(messages_.size(), {});
  controls_.resize(messages_.size());
  for (std::size_t i = 0; i < messages_.size(); ++i) {
    const Message& message = messages_[i];
    msghdr& header = headers_[i].msg_hdr;
    header.msg_iov = parts_.data() + message.first_part;
    header.msg_iovlen = (i + 1 < messages_.size() ? messages_[i + 1].first_part : parts_.size()) -
                        message.first_part;
    if (message.datagrams == 1) continue;
    header.msg_control = controls_[i].bytes.data();
    header.msg_controllen = controls_[i].bytes.size();
    auto* control = static_cast<cmsghdr*>(header.msg_control);
    *control = {CMSG_LEN(sizeof(std::uint16_t)), IPPROTO_UDP, UDP_SEGMENT};
    const auto segment = static_cast<std::uint16_t>(message.segment);
    std::memcpy(CMSG_DATA(control), &segment, sizeof segment);
  }
  for (std::size_t i = transmit(headers_); i < messages_.size(); ++i)
    send_without_offload(messages_[i]);
  heads_.clear();
  parts_.clear();
  messages_.clear();
}

void UdpSender::send_without_offload(const Message& message) {
  if (std::exchange(offload_, false)) {
    log::warn(
        "datagrams of {} bytes cannot be segmented on the way to {}, so each is sent alone, "
        "and is fragmented by IP if it exceeds the MTU; raise the MTU with `ip link set`",
        message.segment, to_.text());
  }
  iovec* next = parts_.data() + message.first_part;
  for (std::size_t left = message.bytes; left > 0;) {
    mmsghdr header{};
    header.msg_hdr.msg_iov = next;
    const std::size_t size = std::min(left, message.segment);
    for (std::size_t taken = 0; taken < size; taken += next++->iov_len) ++header.msg_hdr.msg_iovlen;
    transmit({&header, 1});
    left -= size;
  }
}

std::size_t UdpSender::transmit(std::span<mmsghdr> headers) {
  std::size_t sent = 0;
  while (sent < headers.size()) {
    const int count =
        sendmmsg(socket_.get(), &headers[sent], static_cast<unsigned>(headers.size() - sent), 0);
    if (count >= 0) {
      sent += static_cast<std::size_t>(count);
    } else if (errno == ECONNREFUSED) {
      // The error belongs to an earlier datagram, so this one is tried again.
      if (!std::exchange(warned_of_refusal_, true)) {
        log::warn("nothing is listening on {}; start `headrace run` first", to_.text());
      }
    } else if (headers[sent].msg_hdr.msg_control != nullptr &&
               (errno == EINVAL || errno == EMSGSIZE || errno == EIO)) {
      break;
    } else if (errno != EINTR && errno != ENOBUFS) {
      fail("cannot send to {}: {}", to_.text(), errno_text());
    }
  }
  return sent;
}

}  // namespace headrace
