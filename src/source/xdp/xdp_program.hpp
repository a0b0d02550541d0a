#pragma once

#include <cstdint>
#include <optional>

#include "source/packet/packet_selector.hpp"
#include "source/xdp/bpf.hpp"

namespace headrace {

/// The BPF program that stamps a filter's packets with their time of arrival, and sends them to the
/// socket of their receive queue. It leaves all other packets to the kernel.
///
/// Only the first IP fragment of a datagram shows the port. If the filter lists ports, the program
/// therefore remembers the datagrams whose first fragment it took, and takes only their later ones.
class XdpProgram {
 public:
  /// The program puts this much before each frame: its time of arrival, in nanoseconds of the
  /// steady clock. XDP metadata could carry that too, but some drivers and kernels have none.
  static constexpr std::uint32_t kStampBytes = 8;

  struct Options {
    /// The queues below this number have sockets.
    std::uint32_t queues = 1;
    /// Whether the driver may give the program a packet in several buffers.
    bool multi_buffer = false;
    /// The longest frame that the sockets can take, if they have a limit.
    std::optional<std::uint32_t> max_frame_bytes;
  };
  /// Totals since the program was loaded.
  struct Counts {
    /// The filter's packets that were dropped because their queue has no socket.
    std::uint64_t unread = 0;
    std::uint64_t last_unread_queue = 0;
    /// The filter's packets that were dropped for their length.
    std::uint64_t too_long = 0;
    /// The filter's packets that were dropped because the driver left no room for a stamp.
    std::uint64_t no_headroom = 0;
    /// The frames left to the kernel that are neither IP nor ARP. It counts most of those as
    /// dropped by the interface, since no protocol wants them.
    std::uint64_t unknown_protocol = 0;

    [[nodiscard]] std::uint64_t dropped() const { return unread + too_long + no_headroom; }
  };

  /// Loads the program, but does not attach it. Throws InputError if the kernel refuses.
  XdpProgram(const PacketFilter& filter, const Options& options);

  void add_socket(std::uint32_t queue, const FileDescriptor& socket);
  [[nodiscard]] Counts counts() const { return counts_.get<Counts>(std::uint32_t{0}); }
  [[nodiscard]] const FileDescriptor& descriptor() const { return program_; }

 private:
  class Writer;

  bpf::Map sockets_;
  bpf::Map counts_;
  bpf::Map hosts_;
  bpf::Map fragmented_;
  FileDescriptor program_;
};

}  // namespace headrace
