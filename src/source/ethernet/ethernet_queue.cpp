#include "source/ethernet/ethernet_queue.hpp"

#include <linux/if_ether.h>
#include <linux/if_packet.h>
#include <poll.h>
#include <sys/mman.h>

#include <atomic>

#include "core/fail.hpp"
#include "core/log.hpp"
#include "machine/network.hpp"
#include "memory/gpu.hpp"
#include "source/ethernet/kernel_filter.hpp"
#include "source/ethernet/packet_socket.hpp"
#include "source/udp/udp_socket.hpp"

namespace headrace {
namespace {

// The kernel releases a block when it is full, or after a timeout. Small blocks waste less of the
// ring on a slow stream.
constexpr unsigned kBlockBytes = 256 * kKiB;
constexpr unsigned kBlockMilliseconds = 2;

/// This is virtio_net_hdr from linux/virtio_net.h, which C++ cannot include.
struct OffloadHeader {
  static constexpr std::uint8_t kMergedUdp = 5;

  std::uint8_t flags;
  std::uint8_t kind;
  std::uint16_t header_bytes;
  std::uint16_t merged_size;
  std::array<std::uint16_t, 2> checksum;
};

void attach(const FileDescriptor& socket, int level, int option, KernelProgram program) {
  if (!set_option(socket, level, option,
                  sock_fprog{static_cast<std::uint16_t>(program.size()), program.data()})) {
    fail("the kernel refuses the packet filter: {}", errno_text());
  }
}

/// The sockets of all threads, which have to open together.
class SocketGroup {
 public:
  explicit SocketGroup(const EthernetOptions& source) : source_(source), link_(source.interface) {
    for (std::uint32_t i = 0; i < source.threads; ++i) sockets_.push_back(make_packet_socket());
  }

  void open() {
    if (std::exchange(open_, true)) return;
    // The sockets drop everything until all have joined the fan-out, since each would get every
    // frame.
    for (const FileDescriptor& socket : sockets_) {
      attach(socket, SOL_SOCKET, SO_ATTACH_FILTER, {{BPF_RET | BPF_K, 0, 0, 0}});
      bind_to_link(socket, link_, ETH_P_ALL);
    }
    if (sockets_.size() > 1) fan_out();
    for (const FileDescriptor& socket : sockets_)
      attach(socket, SOL_SOCKET, SO_ATTACH_FILTER, filter_program(source_.filter));
    if (source_.promiscuous &&
        !set_option(sockets_.front(), SOL_PACKET, PACKET_ADD_MEMBERSHIP,
                    packet_mreq{static_cast<int>(link_.index), PACKET_MR_PROMISC})) {
      fail("cannot make {} promiscuous: {}; set source.promiscuous: false", link_.name,
           errno_text());
    }
    if (const auto& group = source_.filter.group) {
      multicast_socket_ = make_udp_socket(group->family());
      join_group(multicast_socket_, *group, link_.name);
    }
    new_misses();
  }

  /// The packets of any traffic that the NIC has dropped since the last call.
  std::uint64_t new_misses() {
    const std::string count =
        first_line("/sys/class/net/" + link_.name + "/statistics/rx_missed_errors");
    const std::uint64_t before = std::exchange(misses_, count.empty() ? 0 : parse_count(count));
    return misses_ - std::min(before, misses_);
  }

  [[nodiscard]] const FileDescriptor& socket(std::size_t index) const { return sockets_[index]; }

 private:
  void fan_out() {
    constexpr unsigned kMode = PACKET_FANOUT_CBPF << 16U;
    unsigned group = kMode | PACKET_FANOUT_FLAG_UNIQUEID << 16U;
    for (const FileDescriptor& socket : sockets_) {
      socklen_t size = sizeof group;
      if (!set_option(socket, SOL_PACKET, PACKET_FANOUT, group) ||
          getsockopt(socket.get(), SOL_PACKET, PACKET_FANOUT, &group, &size) != 0) {
        fail("cannot spread {} over threads: {}; set source.threads: 1", link_.name, errno_text());
      }
      group = kMode | (group & 0xffffU);
    }
    attach(sockets_.front(), SOL_PACKET, PACKET_FANOUT_DATA,
           fanout_program(source_.filter, source_.fans_out_by_port()));
  }

  EthernetOptions source_;
  Link link_;
  std::vector<FileDescriptor> sockets_;
  FileDescriptor multicast_socket_;
  std::uint64_t misses_ = 0;
  bool open_ = false;
};

class EthernetQueue final : public PacketQueue {
 public:
  EthernetQueue(std::shared_ptr<SocketGroup> group, std::size_t index, Traits traits, bool pin)
      : group_(std::move(group)),
        socket_(group_->socket(index)),
        first_(index == 0),
        traits_(std::move(traits)),
        lent_(traits_.buffers) {
    const auto blocks = static_cast<unsigned>(traits_.buffers);
    const std::size_t bytes = traits_.buffers * kBlockBytes;
    // The offload header gives the size of the datagrams in a packet that the kernel has merged.
    has_offload_header_ = set_option(socket_, SOL_PACKET, PACKET_VNET_HDR, 1);
    const bool made =
        set_option(socket_, SOL_PACKET, PACKET_VERSION, int{TPACKET_V3}) &&
        set_option(socket_, SOL_PACKET, PACKET_RX_RING,
                   tpacket_req3{kBlockBytes, blocks, kBlockBytes, blocks, kBlockMilliseconds});
    void* const mapped =
        made ? mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_SHARED, socket_.get(), 0)
             : MAP_FAILED;
    if (mapped == MAP_FAILED)
      reject("the kernel cannot allocate a ring of {}: {}; lower source.ring", format_size(bytes),
             errno_text());
    ring_.reset(static_cast<std::byte*>(mapped), [bytes](std::byte* ring) { munmap(ring, bytes); });
    if (!pin) return;
    try {
      ring_ = gpu::pin(ring_, bytes);
      traits_.memory[0] = MemoryKind::pinned;
    } catch (const Error& error) {
      traits_.fix_for_copies = fmt::format("{}. A udp source may be faster here", error.what());
    }
  }

  [[nodiscard]] const Traits& traits() const override { return traits_; }
  void open() override { group_->open(); }

  Loan take(std::vector<QueuedPacket>& packets) override {
    std::byte* const block = ring_.get() + next_ * kBlockBytes;
    tpacket_hdr_v1& contents = reinterpret_cast<tpacket_block_desc*>(block)->hdr.bh1;
    const std::atomic_ref status(contents.block_status);
    if (lent_[next_] || (status.load(std::memory_order_acquire) & TP_STATUS_USER) == 0) return {};
    const std::byte* at = block + contents.offset_to_first_pkt;
    for (std::uint32_t i = 0; i < contents.num_pkts; ++i) {
      const auto& header = *reinterpret_cast<const tpacket3_hdr*>(at);
      packets.push_back(describe(header, at + header.tp_mac));
      at += header.tp_next_offset;
    }
    const std::size_t index = std::exchange(next_, (next_ + 1) % lent_.size());
    lent_[index] = true;
    return {{block,
             [this, index, status](void*) {
               lent_[index] = false;
               status.store(TP_STATUS_KERNEL, std::memory_order_release);
             }},
            1};
  }

  void wait(Duration timeout) override {
    pollfd watched{socket_.get(), POLLIN, 0};
    if (poll(&watched, 1, static_cast<int>(timeout / 1ms)) <= 0 || (watched.revents & POLLERR) == 0)
      return;
    int error = 0;
    socklen_t size = sizeof error;
    getsockopt(socket_.get(), SOL_SOCKET, SO_ERROR, &error, &size);
    if (first_) {
      log::warn("{}: {}; receiving resumes when the interface is up, unless it was removed",
                traits_.name, errno_text(error));
    }
  }

  Drops new_drops() override {
    tpacket_stats_v3 counts{};
    socklen_t size = sizeof counts;
    getsockopt(socket_.get(), SOL_PACKET, PACKET_STATISTICS, &counts, &size);
    // Some drivers ask the NIC's firmware for its counts, which is slow.
    return {counts.tp_drops, first_ && miss_check_.due() ? group_->new_misses() : 0};
  }

 private:
  [[nodiscard]] QueuedPacket describe(const tpacket3_hdr& header, const std::byte* frame) const {
    QueuedPacket packet{{Bytes(frame, header.tp_snaplen)}, header.tp_len};
    // The ring stamps a packet itself if nothing has before, so no stamp is the time of the read.
    packet.stamp = std::chrono::seconds(header.tp_sec) + Duration(header.tp_nsec);
    if ((header.tp_status & TP_STATUS_VLAN_VALID) != 0)
      packet.stripped_vlan = header.hv1.tp_vlan_tci & 0xfffU;
    if (has_offload_header_) {
      OffloadHeader offload{};
      std::memcpy(&offload, frame - sizeof offload, sizeof offload);
      if (offload.kind == OffloadHeader::kMergedUdp) packet.merged_size = offload.merged_size;
    }
    return packet;
  }

  std::shared_ptr<SocketGroup> group_;
  const FileDescriptor& socket_;
  bool first_;
  Traits traits_;
  bool has_offload_header_ = false;
  std::shared_ptr<std::byte> ring_;
  std::vector<bool> lent_;
  std::size_t next_ = 0;
  Ticker miss_check_{500ms};
};

}  // namespace

std::vector<std::unique_ptr<PacketQueue>> make_ethernet_queues(const EthernetOptions& source,
                                                               std::size_t ring_bytes, bool pin) {
  const auto sockets = std::make_shared<SocketGroup>(source);
  std::vector<std::unique_ptr<PacketQueue>> queues;
  for (std::size_t index = 0; index < source.threads; ++index) {
    PacketQueue::Traits traits{
        .name =
            source.threads == 1 ? source.interface : fmt::format("{}#{}", source.interface, index),
        .buffers = ring_bytes / kBlockBytes,
        .min_worth_holding = kBlockBytes / 4,
        .linger = 25ms,  // The kernel's timer may tick only 100 times a second.
        .has_stamps = true,
        .fix_for_silence = fmt::format("check source.port, source.ethertype and the MTU against: "
                                       "sudo tcpdump -i {} -c 1000 -w - | "
                                       "headrace inspect -",
                                       source.interface)};
    queues.push_back(std::make_unique<EthernetQueue>(sockets, index, std::move(traits), pin));
  }
  return queues;
}

}  // namespace headrace
