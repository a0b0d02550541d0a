#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "core/file_descriptor.hpp"
#include "core/units.hpp"
#include "source/nic_clock.hpp"
#include "source/packet/packet_queue.hpp"

namespace headrace {

/// A packet socket with a receive ring, whose blocks it lends. A loan keeps it alive.
class RingSocket : public std::enable_shared_from_this<RingSocket> {
 public:
  /// The kernel releases a block when it is full, or after a timeout. Small blocks waste less of
  /// the ring on a slow stream.
  static constexpr unsigned kBlockBytes = 256 * kKiB;
  /// The longest that a packet waits in its block. The kernel's timer may tick only 100 times a
  /// second.
  static constexpr Duration kLinger = 25ms;

  /// `interface` is only for messages: the socket is not bound yet. Throws InputError.
  RingSocket(std::string interface, std::size_t blocks, bool nic_stamps);

  /// Lets the current GPU read the ring. Throws Error if the driver refuses.
  void pin();

  PacketQueue::Loan take(std::vector<QueuedPacket>& packets);
  void wait(Duration timeout) const;
  PacketQueue::Drops new_drops();

  [[nodiscard]] const FileDescriptor& socket() const { return socket_; }

 private:
  void read(Bytes block, std::vector<QueuedPacket>& packets);

  std::string interface_;
  FileDescriptor socket_;
  bool has_offload_header_;
  std::shared_ptr<std::byte> ring_;
  std::vector<bool> lent_;
  std::size_t next_ = 0;
  std::uint64_t unreadable_ = 0;
  // The kernel's drops that have not been reported, less the unfilled entries, which it counts too.
  std::int64_t drops_ = 0;
  std::optional<NicClock> nic_clock_;
  bool asks_for_nic_stamps_ = false;
  Time found_empty_ = now();
  bool has_been_full_ = false;
  bool warned_ = false;
};

}  // namespace headrace
