#include "source/ethernet/ethernet_queue.hpp"

#include <linux/if_ether.h>
#include <linux/if_packet.h>

#include <utility>

#include "core/fail.hpp"
#include "core/guarded.hpp"
#include "memory/gpu.hpp"
#include "source/ethernet/packet_socket.hpp"
#include "source/ethernet/ring_socket.hpp"
#include "source/interface_watch.hpp"
#include "source/multicast.hpp"
#include "source/udp/udp_socket.hpp"

namespace headrace {
namespace {

using RingSockets = std::vector<std::shared_ptr<RingSocket>>;

void attach(const FileDescriptor& socket, int level, int option, KernelProgram program) {
  if (!set_option(socket, level, option,
                  sock_fprog{static_cast<std::uint16_t>(program.size()), program.data()})) {
    fail("the kernel refuses the packet filter: {}", errno_text());
  }
}

/// The sockets of all threads, which have to open together. When the interface is replaced, so are
/// they, since a socket in a fan-out cannot be bound again.
class SocketGroup {
 public:
  SocketGroup(const EthernetOptions& source, std::size_t blocks, std::optional<int> gpu)
      : source_(source), blocks_(blocks), link_(source.interface) {
    RingSockets sockets = make_sockets();
    try {
      if (gpu) pin(sockets, *gpu);
      pinned_for_ = gpu;
    } catch (const Error& error) {
      why_not_pinned_ = error.what();
    }
    sockets_.set(sockets);
  }

  void open() {
    if (watch_) return;
    watch_.emplace(source_.interface, true);
    // The interface may have been replaced while the relay waited for its consumers.
    link_ = Link(source_.interface);
    bind_all(sockets_.get());
  }

  /// Follows the interface, and returns the NIC's new drops. Only one thread may call it.
  std::uint64_t watch() {
    if (!watch_) return 0;
    watch_->check([this] {
      link_ = Link(source_.interface);
      RingSockets sockets = make_sockets();
      if (pinned_for_) pin(sockets, *pinned_for_);
      bind_all(sockets);
      sockets_.set(sockets);
    });
    return watch_->new_misses();
  }

  [[nodiscard]] std::shared_ptr<RingSocket> socket(std::size_t index) {
    return sockets_.with([&](const RingSockets& sockets) { return sockets[index]; });
  }
  [[nodiscard]] bool pinned() const { return pinned_for_.has_value(); }
  [[nodiscard]] const std::string& why_not_pinned() const { return why_not_pinned_; }

 private:
  [[nodiscard]] RingSockets make_sockets() const {
    if (source_.nic_stamps) require_nic_stamps(link_.name);
    RingSockets sockets;
    for (std::uint32_t i = 0; i < source_.threads; ++i)
      sockets.push_back(std::make_shared<RingSocket>(link_.name, blocks_, source_.nic_stamps));
    return sockets;
  }

  static void pin(const RingSockets& sockets, int gpu) {
    gpu::use(gpu);
    for (const auto& ring : sockets) ring->pin();
  }

  void bind_all(const RingSockets& sockets) {
    // The sockets drop everything until all have joined the fan-out, since each would get every
    // frame.
    for (const auto& ring : sockets) {
      attach(ring->socket(), SOL_SOCKET, SO_ATTACH_FILTER, {{BPF_RET | BPF_K, 0, 0, 0}});
      bind_to_link(ring->socket(), link_, ETH_P_ALL);
    }
    if (sockets.size() > 1) fan_out(sockets);
    for (const auto& ring : sockets)
      attach(ring->socket(), SOL_SOCKET, SO_ATTACH_FILTER, filter_program(source_.filter));
    if (source_.promiscuous) make_promiscuous(sockets.front()->socket(), link_);
    memberships_ = Memberships(source_.filter.groups, source_.filter.from, link_.name);
  }

  void fan_out(const RingSockets& sockets) const {
    constexpr unsigned kMode = PACKET_FANOUT_CBPF << 16U;
    unsigned group = kMode | PACKET_FANOUT_FLAG_UNIQUEID << 16U;
    for (const auto& ring : sockets) {
      socklen_t size = sizeof group;
      if (!set_option(ring->socket(), SOL_PACKET, PACKET_FANOUT, group) ||
          getsockopt(ring->socket().get(), SOL_PACKET, PACKET_FANOUT, &group, &size) != 0) {
        fail("cannot spread {} over threads: {}; set source.threads: 1", link_.name, errno_text());
      }
      group = kMode | (group & 0xffffU);
    }
    attach(sockets.front()->socket(), SOL_PACKET, PACKET_FANOUT_DATA,
           fanout_program(source_.filter, source_.fan_out()));
  }

  EthernetOptions source_;
  std::size_t blocks_;
  std::optional<InterfaceWatch> watch_;
  Link link_;
  std::optional<int> pinned_for_;
  std::string why_not_pinned_;
  Guarded<RingSockets> sockets_;
  Memberships memberships_;
};

class EthernetQueue final : public PacketQueue {
 public:
  EthernetQueue(std::shared_ptr<SocketGroup> group, std::size_t index, Traits traits)
      : group_(std::move(group)),
        index_(index),
        traits_(std::move(traits)),
        socket_(group_->socket(index)) {}

  [[nodiscard]] const Traits& traits() const override { return traits_; }
  void open() override { group_->open(); }

  Loan take(std::vector<QueuedPacket>& packets) override {
    Loan loan = socket_->take(packets);
    idle_ = loan.buffers == 0;
    return loan;
  }

  void wait(Duration timeout) override { socket_->wait(timeout); }

  Drops new_drops() override {
    Drops drops = socket_->new_drops();
    if (index_ == 0) drops.earlier = group_->watch();
    // A replaced socket is first read to its end.
    if (idle_) socket_ = group_->socket(index_);
    return drops;
  }

 private:
  std::shared_ptr<SocketGroup> group_;
  std::size_t index_;
  Traits traits_;
  std::shared_ptr<RingSocket> socket_;
  bool idle_ = false;
};

}  // namespace

std::vector<std::unique_ptr<PacketQueue>> make_ethernet_queues(const EthernetOptions& source,
                                                               std::size_t ring_bytes,
                                                               std::optional<int> gpu) {
  const std::size_t blocks = ring_bytes / RingSocket::kBlockBytes;
  const auto sockets = std::make_shared<SocketGroup>(source, blocks, gpu);
  std::vector<std::unique_ptr<PacketQueue>> queues;
  for (std::size_t index = 0; index < source.threads; ++index) {
    PacketQueue::Traits traits{
        .name =
            source.threads == 1 ? source.interface : fmt::format("{}#{}", source.interface, index),
        .buffers = blocks,
        .min_worth_holding = RingSocket::kBlockBytes / 4,
        .linger = RingSocket::kLinger + (source.nic_stamps ? NicClock::kMaxDelay : 0ms),
        .has_stamps = true,
        .fix_for_silence = fmt::format("check source.port, source.ethertype and the MTU against: "
                                       "sudo tcpdump -i {} -c 1000 -w - | "
                                       "headrace inspect -",
                                       source.interface)};
    if (sockets->pinned()) {
      traits.memory[0] = MemoryKind::pinned;
    } else if (gpu) {
      traits.fix_for_copies = sockets->why_not_pinned() + ". A udp source may be faster here";
    }
    queues.push_back(std::make_unique<EthernetQueue>(sockets, index, std::move(traits)));
  }
  return queues;
}

}  // namespace headrace
