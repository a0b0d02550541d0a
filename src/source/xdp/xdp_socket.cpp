#include "source/xdp/xdp_socket.hpp"

#include <poll.h>
#include <sys/mman.h>
#include <sys/socket.h>

#include <algorithm>
#include <atomic>
#include <bit>

#include "core/fail.hpp"
#include "core/units.hpp"
#include "source/privileges.hpp"
#include "source/udp/udp_socket.hpp"

namespace headrace {
namespace {

// These are XDP_USE_SG and XDP_PKT_CONTD of Linux 6.6, which older headers lack.
constexpr std::uint16_t kUseMultiBuffer = 1U << 4U;
constexpr std::uint32_t kPacketContinues = 1;

// Ethernet's header, and two VLAN tags.
constexpr unsigned kBytesBeyondMtu = 22;
constexpr std::uint32_t kMaxChunksPerLoan = 1024;
// The CPU cannot foresee reads that are a chunk apart.
constexpr std::uint32_t kPrefetchedChunks = 8;

}  // namespace

// The kernel allows only these two sizes.
Chunking::Chunking(unsigned mtu)
    : chunk_bytes(mtu <= 1500 ? 2048 : 4096), multi_buffer(mtu + kBytesBeyondMtu > room()) {}

struct XdpSocket::LentChunks {
  explicit LentChunks(std::shared_ptr<XdpSocket> lender) : socket(std::move(lender)) {}
  LentChunks(LentChunks&&) = delete;
  ~LentChunks() { socket->refill(chunks); }

  std::shared_ptr<XdpSocket> socket;
  std::vector<std::uint64_t> chunks;
};

XdpSocket::XdpSocket(MemoryKind memory, std::size_t bytes, Chunking chunking)
    : chunking_(chunking), socket_(socket(AF_XDP, SOCK_RAW | SOCK_CLOEXEC, 0)) {
  if (!socket_ && (errno == EPERM || errno == EACCES))
    reject_for_xdp_privileges("open an AF_XDP socket");
  if (!socket_) reject("this kernel has no AF_XDP: {}; use an ethernet source", errno_text());
  // The kernel wants whole pages, which may be as large as this.
  memory_ = Buffer(memory, bytes - bytes % (64 * kKiB));
  register_memory();
  // Nothing is sent, but the kernel binds no socket without this ring.
  set_option(socket_, SOL_XDP, XDP_UMEM_COMPLETION_RING, 1);
  fill_ =
      map_ring<std::uint64_t>(XDP_UMEM_FILL_RING, XDP_UMEM_PGOFF_FILL_RING, &xdp_mmap_offsets::fr);
  received_ = map_ring<xdp_desc>(XDP_RX_RING, XDP_PGOFF_RX_RING, &xdp_mmap_offsets::rx);
  std::vector<std::uint64_t> all(chunks());
  for (std::size_t i = 0; i < all.size(); ++i) all[i] = i * chunking_.chunk_bytes;
  refill(all);
}

void XdpSocket::register_memory() {
  // Newer kernels read a member from what is padding in older headers.
  xdp_umem_reg region;
  std::memset(&region, 0, sizeof region);
  region.addr = reinterpret_cast<std::uintptr_t>(memory_.data());
  region.len = memory_.size();
  region.chunk_size = chunking_.chunk_bytes;
  if (set_option(socket_, SOL_XDP, XDP_UMEM_REG, region)) return;
  if (errno == ENOBUFS)
    reject_for_xdp_privileges(fmt::format("lock {} of packet memory", format_size(memory_.size())));
  reject("the kernel refuses {} of packet memory: {}; lower source.ring",
         format_size(memory_.size()), errno_text());
}

// Each ring has an entry for every chunk, so neither is ever full.
template <typename Entry>
XdpSocket::Ring<Entry> XdpSocket::map_ring(int option, off_t page_offset,
                                           xdp_ring_offset xdp_mmap_offsets::* which) {
  const auto entries = static_cast<std::uint32_t>(std::bit_ceil(chunks()));
  xdp_mmap_offsets all{};
  socklen_t size = sizeof all;
  const bool made = set_option(socket_, SOL_XDP, option, entries) &&
                    getsockopt(socket_.get(), SOL_XDP, XDP_MMAP_OFFSETS, &all, &size) == 0;
  const xdp_ring_offset& offsets = all.*which;
  const std::size_t bytes = offsets.desc + entries * sizeof(Entry);
  void* const mapped = made ? mmap(nullptr, bytes, PROT_READ | PROT_WRITE,
                                   MAP_SHARED | MAP_POPULATE, socket_.get(), page_offset)
                            : MAP_FAILED;
  if (mapped == MAP_FAILED)
    reject("the kernel cannot allocate an AF_XDP ring: {}; lower source.ring", errno_text());
  auto* const start = static_cast<std::byte*>(mapped);
  const auto word_at = [&](std::size_t at) { return reinterpret_cast<std::uint32_t*>(start + at); };
  return {{mapped, [bytes](void* ring) { munmap(ring, bytes); }},
          word_at(offsets.producer),
          word_at(offsets.consumer),
          word_at(offsets.flags),
          reinterpret_cast<Entry*>(start + offsets.desc),
          entries - 1};
}

int XdpSocket::bind(unsigned interface, std::uint32_t queue, bool zero_copy) {
  const auto flags =
      static_cast<std::uint16_t>((zero_copy ? XDP_ZEROCOPY : XDP_COPY) | XDP_USE_NEED_WAKEUP |
                                 (chunking_.multi_buffer ? kUseMultiBuffer : 0));
  const sockaddr_xdp address{AF_XDP, flags, interface, queue};
  return ::bind(socket_.get(), reinterpret_cast<const sockaddr*>(&address), sizeof address) == 0
             ? 0
             : errno;
}

void XdpSocket::refill(const std::vector<std::uint64_t>& chunks) {
  for (const std::uint64_t chunk : chunks) fill_.entries[fill_.own_index++ & fill_.mask] = chunk;
  std::atomic_ref(*fill_.producer).store(fill_.own_index, std::memory_order_release);
}

PacketQueue::Loan XdpSocket::take(std::vector<QueuedPacket>& packets) {
  const auto entry = [&](std::uint32_t ahead) -> const xdp_desc& {
    return received_.entries[(received_.own_index + ahead) & received_.mask];
  };
  const std::uint32_t ready =
      std::atomic_ref(*received_.producer).load(std::memory_order_acquire) - received_.own_index;
  std::uint32_t count = std::min(ready, kMaxChunksPerLoan);
  while (count > 0 && (entry(count - 1).options & kPacketContinues) != 0) --count;
  if (count == 0) {
    // A driver that has run out of chunks looks for new ones only when it is asked to.
    if ((std::atomic_ref(*fill_.flags).load(std::memory_order_relaxed) & XDP_RING_NEED_WAKEUP) != 0)
      recv(socket_.get(), nullptr, 0, MSG_DONTWAIT);
    return {};
  }

  auto lent = std::make_shared<LentChunks>(shared_from_this());
  lent->chunks.resize(count);
  pieces_.resize(kMaxChunksPerLoan);
  for (std::uint32_t i = 0, first = 0; i < count; ++i) {
    if (i + kPrefetchedChunks < count)
      __builtin_prefetch(memory_.data() + entry(i + kPrefetchedChunks).addr);
    const xdp_desc& piece = entry(i);
    lent->chunks[i] = piece.addr & ~std::uint64_t{chunking_.chunk_bytes - 1};
    pieces_[i] = {memory_.data() + piece.addr, piece.len};
    if ((piece.options & kPacketContinues) != 0) continue;
    packets.push_back({.segments = {pieces_[first].subspan(XdpProgram::kStampBytes)},
                       .stamp = Duration(load<std::int64_t>(pieces_[first].data())),
                       .later_pieces = std::span(pieces_).subspan(first + 1, i - first)});
    first = i + 1;
  }
  received_.own_index += count;
  std::atomic_ref(*received_.consumer).store(received_.own_index, std::memory_order_release);
  return {std::move(lent), count};
}

void XdpSocket::wait(Duration timeout) const {
  pollfd watched{socket_.get(), POLLIN, 0};
  poll(&watched, 1, static_cast<int>(timeout / 1ms));
}

xdp_statistics XdpSocket::statistics() const {
  xdp_statistics counts{};
  socklen_t size = sizeof counts;
  getsockopt(socket_.get(), SOL_XDP, XDP_STATISTICS, &counts, &size);
  return counts;
}

}  // namespace headrace
