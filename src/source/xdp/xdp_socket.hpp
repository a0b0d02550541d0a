#pragma once

#include <linux/if_xdp.h>

#include <memory>
#include <vector>

#include "core/file_descriptor.hpp"
#include "memory/buffer.hpp"
#include "source/packet/packet_queue.hpp"
#include "source/xdp/xdp_program.hpp"

namespace headrace {

/// How an interface's frames fit the chunks of an AF_XDP socket's packet memory.
struct Chunking {
  /// The kernel leaves this much of each chunk free, before the frame.
  static constexpr std::uint32_t kHeadroom = 256;
  /// The largest MTU at which drivers keep a frame in one buffer.
  static constexpr unsigned kSingleBufferMtu = 3000;

  explicit Chunking(unsigned mtu);

  /// The bytes of a frame that one chunk holds, beside its stamp.
  [[nodiscard]] std::uint32_t room() const {
    return chunk_bytes - kHeadroom - XdpProgram::kStampBytes;
  }

  std::uint32_t chunk_bytes;
  /// Whether a frame may need several chunks.
  bool multi_buffer;
};

/// An AF_XDP socket with its packet memory (the UMEM), whose chunks it lends. A loan keeps it
/// alive. Free chunks go to the kernel through the fill ring, and come back in the receive ring.
class XdpSocket : public std::enable_shared_from_this<XdpSocket> {
 public:
  /// Throws InputError if the kernel refuses the socket or the memory.
  XdpSocket(MemoryKind memory, std::size_t bytes, Chunking chunking);

  /// Returns an errno, or 0. After a failure it may be called again.
  int bind(unsigned interface, std::uint32_t queue, bool zero_copy);
  /// The packets' later pieces are valid until the next call.
  PacketQueue::Loan take(std::vector<QueuedPacket>& packets);
  void wait(Duration timeout) const;
  /// The kernel's totals. Any thread may call it.
  [[nodiscard]] xdp_statistics statistics() const;

  [[nodiscard]] const FileDescriptor& descriptor() const { return socket_; }
  [[nodiscard]] std::size_t chunks() const { return memory_.size() / chunking_.chunk_bytes; }

 private:
  /// A ring that the kernel shares. Its indices run on, and wrap at 2^32.
  template <typename Entry>
  struct Ring {
    std::shared_ptr<void> mapping;
    std::uint32_t* producer;
    std::uint32_t* consumer;
    std::uint32_t* flags;
    Entry* entries;
    std::uint32_t mask;
    std::uint32_t own_index = 0;
  };
  struct LentChunks;

  void register_memory();
  template <typename Entry>
  Ring<Entry> map_ring(int option, off_t page_offset, xdp_ring_offset xdp_mmap_offsets::* which);
  void refill(const std::vector<std::uint64_t>& chunks);

  Chunking chunking_;
  Buffer memory_;
  FileDescriptor socket_;
  Ring<std::uint64_t> fill_{};
  Ring<xdp_desc> received_{};
  std::vector<Bytes> pieces_;
};

}  // namespace headrace
