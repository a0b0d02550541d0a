#include "source/ethernet/ring_socket.hpp"

#include <linux/if_packet.h>
#include <linux/net_tstamp.h>
#include <poll.h>
#include <sys/mman.h>

#include <atomic>
#include <utility>

#include "core/fail.hpp"
#include "core/log.hpp"
#include "memory/gpu.hpp"
#include "source/ethernet/packet_socket.hpp"
#include "source/ethernet/ring_block.hpp"
#include "source/udp/udp_socket.hpp"

namespace headrace {

RingSocket::RingSocket(std::string interface, std::size_t blocks, bool nic_stamps)
    : interface_(std::move(interface)),
      socket_(make_packet_socket()),
      // The offload header gives the size of the datagrams in a packet that the kernel has merged.
      // A kernel that cannot give it drops the packet. That is still better than no header, without
      // which the packet would pass for one long datagram.
      has_offload_header_(set_option(socket_, SOL_PACKET, PACKET_VNET_HDR, 1)),
      lent_(blocks) {
  constexpr unsigned kBlockMilliseconds = 2;
  const auto count = static_cast<unsigned>(blocks);
  const std::size_t bytes = blocks * kBlockBytes;
  const bool made =
      set_option(socket_, SOL_PACKET, PACKET_VERSION, int{TPACKET_V3}) &&
      set_option(socket_, SOL_PACKET, PACKET_RX_RING,
                 tpacket_req3{kBlockBytes, count, kBlockBytes, count, kBlockMilliseconds});
  void* const mapped =
      made ? mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_SHARED, socket_.get(), 0)
           : MAP_FAILED;
  if (mapped == MAP_FAILED)
    reject("the kernel cannot allocate a ring of {}: {}; lower source.ring", format_size(bytes),
           errno_text());
  ring_.reset(static_cast<std::byte*>(mapped), [bytes](std::byte* ring) { munmap(ring, bytes); });
  if (!nic_stamps) return;
  nic_clock_.emplace(interface_);
  asks_for_nic_stamps_ =
      set_option(socket_, SOL_PACKET, PACKET_TIMESTAMP, int{SOF_TIMESTAMPING_RAW_HARDWARE});
}

void RingSocket::pin() { ring_ = gpu::pin(ring_, lent_.size() * kBlockBytes); }

PacketQueue::Loan RingSocket::take(std::vector<QueuedPacket>& packets) {
  std::byte* const block = ring_.get() + next_ * kBlockBytes;
  const std::atomic_ref status(reinterpret_cast<tpacket_block_desc*>(block)->hdr.bh1.block_status);
  const Time before = nic_clock_ ? now() : Time();
  if (lent_[next_] || (status.load(std::memory_order_acquire) & TP_STATUS_USER) == 0) {
    found_empty_ = before;
    return {};
  }
  read({block, kBlockBytes}, packets);
  const std::size_t index = std::exchange(next_, (next_ + 1) % lent_.size());
  lent_[index] = true;
  return {{block,
           [self = shared_from_this(), index, status](void*) {
             self->lent_[index] = false;
             status.store(TP_STATUS_KERNEL, std::memory_order_release);
           }},
          1};
}

void RingSocket::read(Bytes block, std::vector<QueuedPacket>& packets) {
  std::optional<RingStamps> stamps;
  if (nic_clock_)
    stamps.emplace(RingStamps{*nic_clock_, ArrivalBounds::since(found_empty_ - kLinger),
                              asks_for_nic_stamps_});
  const auto [unfilled, out_of_bounds] =
      read_ring_block(block, has_offload_header_, packets, stamps ? &*stamps : nullptr);
  // An entry has room for only one stamp, so the kernel's has to take the place of the NIC's.
  if (stamps && stamps->any_wrong && std::exchange(asks_for_nic_stamps_, false))
    set_option(socket_, SOL_PACKET, PACKET_TIMESTAMP, 0);
  unreadable_ += unfilled + out_of_bounds;
  drops_ -= static_cast<std::int64_t>(unfilled);
  if (unfilled + out_of_bounds == 0 || std::exchange(warned_, true)) return;
  if (unfilled == 0) {
    return log::warn(
        "the kernel's ring for {} has entries that do not fit their block, which count as "
        "malformed; use a udp source",
        interface_);
  }
  log::warn(
      "datagrams reach {0} merged, and Linux before 6.2 cannot pass those to an ethernet source, "
      "so "
      "they count as malformed. Run `sudo ethtool -K {0} gro off`. If the sender is on this "
      "machine, turn its UDP_SEGMENT off (for `headrace send`, source.offload: false). A udp "
      "source needs neither",
      interface_);
}

void RingSocket::wait(Duration timeout) const {
  pollfd watched{socket_.get(), POLLIN, 0};
  if (poll(&watched, 1, static_cast<int>(timeout / 1ms)) <= 0 || (watched.revents & POLLERR) == 0)
    return;
  // The interface has gone down. Until the error has been read, every poll would return at once.
  int error = 0;
  socklen_t size = sizeof error;
  getsockopt(socket_.get(), SOL_SOCKET, SO_ERROR, &error, &size);
}

PacketQueue::Drops RingSocket::new_drops() {
  tpacket_stats_v3 counts{};
  socklen_t size = sizeof counts;
  getsockopt(socket_.get(), SOL_PACKET, PACKET_STATISTICS, &counts, &size);
  drops_ += counts.tp_drops;
  // Until the ring has been full, every drop is an unfilled entry, whose block may still be unread.
  has_been_full_ |= counts.tp_freeze_q_cnt > 0;
  const std::int64_t full = has_been_full_ && drops_ > 0 ? std::exchange(drops_, 0) : 0;
  return {.full = static_cast<std::uint64_t>(full), .unreadable = std::exchange(unreadable_, 0)};
}

}  // namespace headrace
